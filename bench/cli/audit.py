"""`bench audit`."""

from typing import Any

import typer

from ..run.settings.settings import NOT_AUDITED
from . import options


@options.with_options(
    *(name for name in options.ALL if name not in {*NOT_AUDITED, "quiet"}),
    attack="Judged together. [default: worst-case]",
    samples="Test samples to try. [default: 50]",
)
def audit(**flags: Any) -> None:
    """Plant evasions in a model, and fail unless the attacks find them."""
    settings = options.settings_of(flags)

    from ..audit.audit import audit
    from ..run.datasets import load_dataset
    from ..run.plugin_selection import checked_registry

    registry = checked_registry(settings)
    result = audit(settings, registry, load_dataset(settings, registry))
    typer.echo(result.as_text())
    raise typer.Exit(0 if result.passed else 1)
