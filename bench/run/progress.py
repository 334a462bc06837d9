"""Progress on standard error: a bar on a terminal; in a log, a line a shard or a minute."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread
from time import monotonic

import pyarrow as pa
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from ..runtime.progress import progress_console, say
from .shard import Shard
from .time_estimate import Forecast

_BAR_SECONDS, _LOG_SECONDS = 0.5, 60.0


@contextmanager
def shard_progress(
    forecast: Forecast, todo: int, running: Callable[[], dict[int, int]]
) -> Iterator[Callable[[Shard, pa.Table], None]]:
    """Yields the function to call as each shard finishes.

    `running` gives the passes so far of the shards at work on this machine, by their `id`.
    """
    console, started, over = progress_console(), monotonic(), Event()
    live = console.is_terminal and not console.quiet
    if todo and not live:
        say(f"Shards to run: {todo}")
    text = TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
    )
    bar = Progress(
        BarColumn(12), text, console=console, transient=True, expand=True, disable=not live
    )
    task = bar.add_task("", total=1)

    def show(shard: Shard | None = None) -> None:
        """A shard that has just finished, or else the first that is at work."""
        at_work = running()
        done, seconds = forecast.at(at_work)
        passes = 0 if shard else next(iter(at_work.values()), 0)
        shard = shard or next((one for one in forecast.shards if id(one) in at_work), None)
        parts = [f"{int(100 * done):3d}%"]
        if seconds is not None:
            parts.append(f"{timedelta(seconds=round(seconds))} left")
        if shard is not None:
            cell = f"{shard.source} {shard.threat} {shard.attack_name} ε={shard.eps:.4g}"
            parts.append(f"{cell} {shard.start}–{shard.stop}")
        if passes:
            parts.append(f"{passes:,} passes")
        bar.update(task, completed=done, description="  ".join(parts))
        if not live:
            console.print("  ".join(parts), soft_wrap=True)

    def tick() -> None:
        while not over.wait(_BAR_SECONDS if live else _LOG_SECONDS):
            show()

    def finished(shard: Shard, records: pa.Table) -> None:
        forecast.finished(shard, records, monotonic() - started)
        if shard.attack:
            show(shard)

    ticker = Thread(target=tick, daemon=True)
    with bar:
        ticker.start()
        try:
            yield finished
        finally:
            over.set()
            ticker.join()
