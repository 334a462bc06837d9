"""What the models say of their inputs before the data is read: image cards and column schemas."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.model_card import ModelCard
from ..data.pipeline_schema import Schema, Schemas
from ..errors import BenchError, explained
from ..evidence.label_signs import fits_clearly_better
from ..plugin.entries import Loader, Model
from ..plugin.registry import Registry, parameters
from ..plugin.setups import CardSetup
from ..system.loader_calls import loader_of, refuse_unread
from ..system.model_function import load_function
from .settings.settings import Settings


def shared_card(settings: Settings, registry: Registry, given: Any = None) -> ModelCard | None:
    """How to read images and class names for all rows. None unless a model is a published one."""
    sources = [str(one) for one in _sources(settings, given) if isinstance(one, str | Path)]
    asked = {source: _card(source, settings, registry) for source in sources}
    cards = {source: card for source, card in asked.items() if card}
    if not cards:
        return None
    named = {card.labels: source for source, card in cards.items() if card.labels}
    if len({tuple(names[0] for names in labels) for labels in named}) > 1:
        raise BenchError(f"{' and '.join(named.values())} have other labels. Run each on its own.")
    labels = next(iter(named), ())
    needs_names = any(card.needs_names for card in cards.values())
    if len({card.recipe for card in cards.values()}) == 1:
        return replace(next(iter(cards.values())), labels=labels, needs_names=needs_names)
    if settings.image_size or not settings.data or settings.data.suffix.lower() == ".npz":
        return ModelCard(labels=labels, needs_names=needs_names)
    recipes = " and ".join(f"{name} ({card.recipe or 'as is'})" for name, card in cards.items())
    raise BenchError(
        f"{recipes} prepare images differently, but the rows of a table share their inputs. "
        "Run each on its own, or give --image-size for one plain resizing and crop."
    )


def _card(source: str, settings: Settings, registry: Registry) -> ModelCard | None:
    if (entry := entry_for(source, registry)) is None or entry.card is None:
        return None
    if entry.missing:
        raise BenchError(f"{source} needs the loader '{entry.name}'. {entry.missing}")
    params = parameters(entry, settings.params)
    return entry.card(CardSetup(source=source, image_size=settings.image_size, params=params))


def entry_for(source: str, registry: Registry) -> Model | Loader | None:
    """What will load it, unless that is the user's own Python file."""
    if source.endswith(".py") or source.rpartition(":")[0].endswith(".py"):
        return None
    if source not in registry.models:
        if loader := loader_of(source, registry.loaders):
            return loader
        refuse_unread(source, registry.loaders, maker="")
    return registry.models.get(source)


def schemas_of(
    settings: Settings, registry: Registry, given: Any = None, surrogate: Any = None
) -> Schemas:
    """What the models say of the columns that they were fitted on."""
    sources = _sources(settings, given)
    asked = [_schema(source, registry) for source in sources]
    each = tuple(schema for schema in asked if schema is not None)
    only = len(each) == len(sources)
    # What a surrogate knows is no choice of the attacker's, but it must take the same inputs.
    if only and (settings.surrogate or surrogate is not None):
        surrogates = _listed(settings.surrogate or surrogate)
        only = all(_schema(one, registry) is not None for one in surrogates)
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
    failure = f"The loader '{loader.name}' cannot read the model's columns"
    with explained(failure, "Check that the model is fitted and whole."):
        return loader.schema(source)


def text_sources(settings: Settings, given: Any, surrogate: Any) -> tuple[str, ...]:
    """The models and surrogates that are given as text."""
    named = [*_sources(settings, given), *_listed(settings.surrogate or surrogate)]
    return tuple(str(one) for one in named if isinstance(one, str | Path))


def _sources(settings: Settings, given: Any) -> list[Any]:
    """`given` is what `bench.evaluate` takes as the model. Otherwise the settings name it."""
    return _listed(settings.model or given)


def _listed(given: Any) -> list[Any]:
    if isinstance(given, dict):
        return list(given.values())
    return list(given) if isinstance(given, list | tuple) else [given]
