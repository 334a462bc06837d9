"""`bench run`."""

import gc
from typing import TYPE_CHECKING, Any

import typer

from ..run.settings.settings import Settings
from . import options

if TYPE_CHECKING:
    from ..report.result import Result


@options.with_options(*options.ALL)
def run(**flags: Any) -> None:
    """Attack models and their defences, and write the tables."""
    raise typer.Exit(1 if run_and_print(options.settings_of(flags)).failed else 0)


def run_and_print(settings: Settings, replace_another: bool = False) -> "Result":
    from rich.console import Console

    from ..report.terminal import terminal_text
    from ..run import runner
    from ..run.datasets import load_dataset
    from ..run.plugin_selection import checked_registry
    from ..runtime.progress import say

    gc.freeze()  # the libraries' objects stay anyway, and every collection would go through them
    registry = checked_registry(settings)
    try:
        dataset = load_dataset(settings, registry)
        result = runner.run(settings, registry, dataset, replace_another=replace_another)
    except KeyboardInterrupt:
        say("Interrupted. The same command continues the run.")
        raise typer.Exit(130) from None
    console = Console(highlight=False)
    width = max(console.width, 60) if console.is_terminal else 100
    console.print(terminal_text(result.report, width), soft_wrap=True)
    if not settings.quiet:
        say(f"Records and tables are in {result.folder}.")
    return result
