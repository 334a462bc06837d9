"""The progress of training: a bar on a terminal, and in a log a line every half minute."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from rich.progress import BarColumn, Progress, TextColumn

from ..runtime.progress import progress_console, say

_FIRST_LINE_SECONDS, _LOG_SECONDS = 5.0, 30.0


@contextmanager
def step_progress(steps: int) -> Iterator[Callable[[int, float, float], None]]:
    """Yields the function to call with each step's number, loss and seconds."""
    console = progress_console()
    live = console.is_terminal and not console.quiet
    text = TextColumn("{task.description}", markup=False)
    bar = Progress(BarColumn(12), text, console=console, transient=True, disable=not live)
    task = bar.add_task("", total=steps)
    durations: list[float] = []
    next_line = monotonic() + _FIRST_LINE_SECONDS

    def show(step: int, loss: float, seconds: float) -> None:
        nonlocal next_line
        durations[:] = [*durations[-99:], seconds]
        left = timedelta(seconds=round((steps - step) * sum(durations) / len(durations)))
        line = f"Step {step:,} of {steps:,}  loss {loss:.3f}  {left} of training left"
        bar.update(task, completed=step, description=line)
        if not live and monotonic() >= next_line:
            say(line)
            next_line = monotonic() + _LOG_SECONDS

    with bar:
        yield show
