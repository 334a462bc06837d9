"""The one way in which a run reads images and class names, from what its models' publishers say."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.model_card import ModelCard
from ..errors import BenchError
from ..plugin.entries import Loader, Model
from ..plugin.registry import Registry, parameters
from ..plugin.setups import CardSetup
from ..system.loaders import loader_of, refuse_unread
from .settings.settings import Settings


def shared_card(settings: Settings, registry: Registry, given: Any = None) -> ModelCard | None:
    """None unless a model is a published one. The rows of a table all see the same pixels.

    `given` is what `bench.evaluate` takes as the model. Otherwise the settings name it.
    """
    given = [*given.values()] if isinstance(given, dict) else given
    models = settings.model or (given if isinstance(given, list | tuple) else [given])
    sources = [str(model) for model in models if isinstance(model, str | Path)]
    asked = {source: _card(source, settings, registry) for source in sources}
    cards = {source: card for source, card in asked.items() if card}
    if not cards:
        return None
    named = {card.labels: source for source, card in cards.items() if card.labels}
    if len({tuple(names[0] for names in labels) for labels in named}) > 1:
        raise BenchError(f"{' and '.join(named.values())} have other labels. Run each on its own.")
    labels = next(iter(named), ())
    if len({card.recipe for card in cards.values()}) == 1:
        return replace(next(iter(cards.values())), labels=labels)
    if settings.image_size or not settings.data or settings.data.suffix.lower() == ".npz":
        return ModelCard(labels=labels)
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
