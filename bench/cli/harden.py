"""`bench harden`."""

from typing import Any

import typer

from ..training.hardening.recipe import Recipe
from . import options


@options.with_options(
    *options.ALL,
    *Recipe.model_fields,
    model="One model: FILE.py:FUNCTION, timm:NAME, hf:NAME, a model file, or a name from the list.",
    weights="The checkpoint to start from.",
    attack="More attacks for the run at the end, beside worst-case.",
    eps="The radius to train against. With several, the largest.",
    samples="Test samples for the run at the end. [default: the task's, or 300]",
    seed="For training and attacks. [default: 0]",
    out="For weights.safetensors and the run. Required.",
)
def harden(**flags: Any) -> None:
    """Fine-tune a model against the threat, and attack it before and after."""
    from ..hardening.command import harden_into
    from ..report.hardening import hardening_outcome
    from ..run.datasets import load_dataset
    from ..run.plugin_selection import checked_registry
    from ..runtime.progress import say
    from .run import print_table

    recipe = options.given({name: flags.pop(name) for name in Recipe.model_fields})
    settings = options.settings_of(flags)
    registry = checked_registry(settings)
    try:
        dataset = load_dataset(settings, registry)
        result = harden_into(settings, recipe, registry, dataset).result
    except KeyboardInterrupt:
        say("Interrupted. The same command continues.")
        raise typer.Exit(130) from None
    assert result is not None
    print_table(result)
    typer.echo(f"\n{hardening_outcome(result).text}")
    if not settings.quiet:
        say(f"The weights and the run are in {result.folder}.")
    raise typer.Exit(1 if result.failed else 0)
