"""Asks a run's models what they say of their columns, before the data is read."""

from pathlib import Path
from typing import Any

from ..data.pipeline_schema import Schema, Schemas
from ..errors import BenchError, describe
from ..evidence.labelling import fits_clearly_better
from ..plugin.registry import Registry
from ..system.loaders import loader_of
from ..system.model_function import load_function
from .settings.settings import Settings


def schemas_of(
    settings: Settings, registry: Registry, given: Any = None, surrogate: Any = None
) -> Schemas:
    """`given` and `surrogate` are what `bench.evaluate` takes. Otherwise the settings name them."""
    given = [*given.values()] if isinstance(given, dict) else given
    sources = [*(settings.model or (given if isinstance(given, list | tuple) else [given]))]
    asked = [_schema(source, registry) for source in sources]
    each = tuple(schema for schema in asked if schema is not None)
    only = len(each) == len(sources)
    surrogate = settings.surrogate or surrogate
    # What a surrogate knows is no choice of the attacker's, but it must take the same inputs.
    if only and surrogate is not None:
        only = _schema(surrogate, registry) is not None
    return Schemas(each, only=only and bool(each), fits_better=fits_clearly_better)


def _schema(source: Any, registry: Registry) -> Schema | None:
    source = str(source) if isinstance(source, Path) else source
    if isinstance(source, str) and source.rpartition(":")[0].endswith(".py"):
        source = load_function(source)
    if source is None or (isinstance(source, str) and source in registry.models):
        return None
    loader = loader_of(source, registry.loaders)
    if loader is None or loader.schema is None or loader.missing:
        return None
    try:
        return loader.schema(source)
    except BenchError:
        raise
    except Exception as error:
        raise BenchError(
            f"The loader '{loader.name}' cannot read the model's columns ({describe(error)}). "
            "Check that the model is fitted and whole."
        ) from error
