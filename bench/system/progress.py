"""A progress bar for training."""

from collections.abc import Iterable

from rich.console import Console
from rich.progress import track


def with_progress(steps: range, description: str) -> Iterable[int]:
    """On standard error, if that is a terminal. The bar goes when it is done."""
    console = Console(stderr=True)
    return track(
        steps, description, console=console, transient=True, disable=not console.is_terminal
    )
