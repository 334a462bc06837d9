"""`bench run`."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from . import options

if TYPE_CHECKING:
    from ..report.result import Result
    from ..run.settings.settings import Settings

Names = list[str] | None


def run(
    task: options.Task = None,
    data: options.Data = None,
    rules: options.Rules = None,
    compiler: options.Compiler = None,
    model: options.Models = None,
    weights: options.Weights = None,
    trust_model: options.TrustModel = None,
    scores: options.Scores = None,
    margin: options.Margin = None,
    exclusive: options.Exclusive = None,
    channels: options.Channels = None,
    surrogate: Annotated[
        str | None, Option(metavar="NAME", help="The model that transfer attacks run on.")
    ] = None,
    surrogate_weights: Annotated[
        str | None, Option(metavar="FILE[:KEY]", help="A checkpoint for it.")
    ] = None,
    defense: options.Defenses = None,
    attack: Annotated[
        Names,
        Option(
            metavar="NAME,…",
            help="worst-case is the headline alone; minimal gives every ε. [default: all]",
        ),
    ] = None,
    search: options.Searches = None,
    threat: Annotated[
        Names, Option(metavar="white-box,transfer", help="[default: both, given a surrogate]")
    ] = None,
    norm: options.Norm = None,
    eps: options.Eps = None,
    target: Annotated[
        str | None, Option(metavar="CLASS", help="The only wrong answer that evades.")
    ] = None,
    bounds: options.Bounds = None,
    levels: options.Levels = None,
    features: options.Features = None,
    budget: options.Budget = None,
    reject_rate: options.RejectRate = None,
    certify: Annotated[
        bool | None, Option("--certify", help="Also give a lower bound beside each worst case.")
    ] = None,
    draws: options.Draws = None,
    samples: Annotated[int | None, Option(metavar="N", help="Test samples to attack.")] = None,
    image_size: options.ImageSize = None,
    seed: options.Seed = None,
    device: options.Device = None,
    batch_size: options.BatchSize = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    keep_adversarial: Annotated[
        bool | None, Option("--keep-adversarial", help="Save the examples as .npz files.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: runs/TASK]")] = None,
    overwrite: Annotated[
        bool | None, Option("--overwrite", help="Discard the run that is in DIR.")
    ] = None,
    quiet: Annotated[
        bool | None, Option("--quiet", help="Show no progress, only the table and warnings.")
    ] = None,
    plugin: options.Plugins = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
) -> None:
    """Attack models and their defences, and write the tables."""
    flags = {name: value for name, value in locals().items() if value not in (None, [])}
    from ..run.settings.config_file import merged_settings

    settings = merged_settings(flags.pop("config", None), flags.pop("assignments", []), flags)
    raise typer.Exit(1 if run_and_print(settings).failed else 0)


def run_and_print(settings: "Settings", replace_another: bool = False) -> "Result":
    from rich.console import Console

    from ..report.terminal import terminal_text
    from ..run import runner
    from ..run.datasets import load_dataset
    from ..run.plugin_selection import checked_registry
    from ..run.progress import say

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
