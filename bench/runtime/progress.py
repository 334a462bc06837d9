"""Lines and warnings on standard error, and a progress bar for training."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")
_quiet = ContextVar("quiet", default=False)


@contextmanager
def quietly(quiet: bool) -> Iterator[None]:
    token = _quiet.set(quiet)
    try:
        yield
    finally:
        _quiet.reset(token)


def progress_console() -> Console:
    return Console(stderr=True, quiet=_quiet.get(), markup=False, highlight=False, emoji=False)


def say(line: str) -> None:
    """Prints a line of progress, unless the run is quiet."""
    progress_console().print(line, soft_wrap=True)


def tell(line: str) -> None:
    """Prints a line even if the run is quiet."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    console.print(line, soft_wrap=True)


def warn(line: str) -> None:
    tell(f"warning: {line}")


def with_progress(steps: Sequence[T], description: str) -> Iterable[T]:
    """On standard error, if that is a terminal. The bar goes when it is done."""
    console = progress_console()
    hidden = console.quiet or not console.is_terminal
    return track(steps, description, console=console, transient=True, disable=hidden)
