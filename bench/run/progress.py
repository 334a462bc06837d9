"""Progress on standard error: a bar on a terminal, a line for each shard in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from .shard import Shard


def say(line: str) -> None:
    Console(stderr=True).print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def shard_progress(shards: list[Shard]) -> Iterator[Callable[[Shard], None]]:
    """Yields the function to call with each shard as it finishes."""
    console = Console(stderr=True)
    if shards and not console.is_terminal:
        say(f"Shards to run: {len(shards)}")  # the first may take many minutes
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.description}", markup=False),
    )
    with Progress(
        *columns,
        console=console,
        transient=True,
        speed_estimate_period=10**6,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=sum(map(_work, shards)))
        bar.advance(task, 0)  # the estimate of the speed starts here

        def finished(shard: Shard) -> None:
            label = f"{shard.source} {shard.threat} {shard.attack_name} ε={shard.eps:.4g}"
            bar.update(task, advance=_work(shard), description=label)
            if not console.is_terminal and shard.attack:
                state = bar.tasks[0]
                left = timedelta(seconds=round(state.time_remaining or 0))
                say(f"{state.percentage:3.0f}%  {left} left  {label} {shard.start}–{shard.stop}")

        yield finished


def _work(shard: Shard) -> float:
    return (shard.stop - shard.start) * (1 if shard.attack and shard.eps else 0.001)
