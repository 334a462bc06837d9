"""`bench audit`."""

from typing import Annotated

import typer
from typer import Option

from . import options


def audit(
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
    defense: options.Defenses = None,
    attack: Annotated[
        list[str] | None, Option(metavar="NAME,…", help="Judged together. [default: worst-case]")
    ] = None,
    search: options.Searches = None,
    norm: options.Norm = None,
    eps: options.Eps = None,
    bounds: options.Bounds = None,
    levels: options.Levels = None,
    features: options.Features = None,
    budget: options.Budget = None,
    draws: options.Draws = None,
    reject_rate: options.RejectRate = None,
    samples: Annotated[
        int | None, Option(metavar="N", help="Test samples to try. [default: 50]")
    ] = None,
    image_size: options.ImageSize = None,
    seed: options.Seed = None,
    device: options.Device = None,
    batch_size: options.BatchSize = None,
    plugin: options.Plugins = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
) -> None:
    """Plant evasions in a model, and fail unless the attacks find them."""
    flags = {name: value for name, value in locals().items() if value not in (None, [])}
    from ..run.settings.config_file import merged_settings

    settings = merged_settings(flags.pop("config", None), flags.pop("assignments", []), flags)

    from ..audit.audit import audit
    from ..run.datasets import load_dataset
    from ..run.plugin_selection import checked_registry

    registry = checked_registry(settings)
    result = audit(settings, registry, load_dataset(settings, registry))
    typer.echo(result.as_text())
    raise typer.Exit(0 if result.passed else 1)
