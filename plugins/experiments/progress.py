"""A progress bar over an experiment's conditions."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Condition = TypeVar("Condition")


def in_turn(conditions: Iterable[Condition]) -> Iterable[Condition]:
    console = Console(stderr=True)
    quiet = not console.is_terminal
    return track(list(conditions), "Training", console=console, transient=True, disable=quiet)
