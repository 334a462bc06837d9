"""The first step of a job: trains or loads the models, each as its loader describes it."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..data.dataset import Dataset
from ..evidence.manifest import THREATS
from ..plugin.registry import Registry
from ..system.cpu_only import cpu_only
from ..system.model_factory import LoadedModel, ModelFactory
from .devices import device_for, device_named
from .model_metadata import text_sources
from .plugin_selection import Plugins
from .settings.settings import Settings
from .training_dispatch import train_on_cluster, train_side_by_side


@dataclass(frozen=True)
class Models:
    factory: ModelFactory
    """It made them, and holds their data and device."""
    tested: list[LoadedModel]
    surrogates: list[LoadedModel]
    """The user's own."""
    unbound: list[LoadedModel]
    """The tested models as their loaders gave them, before their signatures were settled."""


@dataclass(frozen=True)
class Checkpoints:
    """One model with several sets of weights, each under the name of its row."""

    model: Any
    weights: dict[str, Path | None]
    """None stands for the model's own."""


def factory_for(dataset: Dataset, settings: Settings, registry: Registry) -> ModelFactory:
    address = settings.scheduler
    return ModelFactory(
        dataset=dataset,
        registry=registry,
        device=device_named(settings.device),
        trainer=partial(train_on_cluster, address, settings.device) if address else None,
        trust_model=settings.trust_model,
        sources=text_sources(settings, None, None),
        seed=settings.only_seed,
        reject_rate=settings.reject_rate[0],
        **settings.model_dump(include={"params", "batch_size", "draws"}),
    )


def load_models(
    factory: ModelFactory, settings: Settings, plugins: Plugins, model: Any, surrogate: Any
) -> Models:
    """`model` and `surrogate` are what `bench.evaluate` takes. Otherwise the settings name them."""
    named = model.model if isinstance(model, Checkpoints) else model
    factory = replace(factory, sources=text_sources(settings, named, surrogate))
    if model is None:
        _train_ahead(factory, settings, plugins)
        tested = factory.load_all(settings.model, settings.weights or ())
    elif isinstance(model, Checkpoints):
        rows = model.weights.items()
        tested = [replace(factory.load(model.model, file), name=name) for name, file in rows]
    else:
        tested = factory.load_given(model)
    surrogates = []
    if settings.surrogate:
        weights = settings.surrogate_weights or ()
        surrogates = factory.load_all(settings.surrogate, weights, surrogate=True)
    elif surrogate is not None:
        surrogates = factory.load_given(surrogate, surrogate=True)
    if factory.device.type != "cpu":  # a run has one device, so one model can hold it to the CPU
        reason = cpu_only({one.name: one.network for one in (*tested, *surrogates)})
        factory = replace(factory, device=device_for(settings.device, reason))
    return Models(factory, tested, surrogates, unbound=tested)


def _train_ahead(factory: ModelFactory, settings: Settings, plugins: Plugins) -> None:
    """Trains registered models and their surrogates at once, for `factory.load` to find."""
    if settings.weights or settings.scheduler or factory.device.type != "cpu":
        return
    transfers = any(attack.transfers for attack, _ in plugins.attacks)
    transfers &= "transfer" in (settings.threat or THREATS) and not settings.surrogate
    train_side_by_side(factory.trainable(settings.model or factory.dataset.models, transfers))
