"""The networks of a run, trained or loaded, before any defence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..cache.code import code_digest, file_digest
from ..cache.digests import digest
from ..data.dataset import Dataset
from ..errors import BenchError
from ..plugin.entries import Entry, Model, Params
from ..plugin.files import import_file
from ..plugin.registry import Registry, parameters
from ..plugin.setups import ModelSetup
from ..threat.ball import Ball
from .networks import built_network, trained_network
from .user import load_function, load_weights


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """A network as its loader hands it over."""

    name: str
    network: nn.Module
    code: str = ""
    """A hash of what built the network. The system adds its weights and its layers' code."""
    entry: Model | None = None

    @property
    def family(self) -> str:
        """The plain model of the same architecture."""
        return (self.entry.surrogate or self.entry.name) if self.entry else self.name


@dataclass(frozen=True, kw_only=True)
class Workshop:
    """Builds, loads and trains networks for one data set, and holds what fitting them needs."""

    dataset: Dataset
    registry: Registry
    device: torch.device
    seed: int
    params: dict[str, dict[str, Any]]
    reject_rate: float
    batch_size: int | None
    draws: int
    ball: Ball | None = None
    """The run's largest, at whose scale gradients are tested."""

    def parameters(self, entry: Entry) -> Params:
        return parameters(entry, self.dataset.params, self.params)

    def load_all(self, names: Sequence[str] | None, weights: Path | None) -> list[Loaded]:
        """The named models, or else the task's."""
        if not (names := names or self.dataset.models):
            raise BenchError(
                "Say which model to test: --model FILE.py:FUNCTION, or one that `bench list` shows."
            )
        if weights and len(names) > 1:
            raise BenchError("--weights belongs to one model. Name it with --model.")
        models = [self.load(name, weights) for name in names]
        if len({model.name for model in models}) < len(models):
            raise BenchError("Two of the models have the same name. Rename one function.")
        return models

    def load(self, typed: str, weights: Path | None = None, surrogate: bool = False) -> Loaded:
        file, _, function = typed.rpartition(":")
        if typed.endswith(".py"):
            raise BenchError(f"Name the function that returns the model, as in {typed}:build.")
        if file.endswith(".py"):
            network = load_function(typed)
            code = digest(file_digest(import_file(Path(file).expanduser())), function)
            model = Loaded(name=function, network=network, code=code)
        else:
            model = self._registered(self.registry.models.get(typed), bool(weights), surrogate)
        if weights:
            try:
                load_weights(model.network, weights)
            except BenchError as error:
                advice = model.entry.weights_advice if model.entry else ""
                raise BenchError(f"{error} {advice}".strip()) from error
        return model

    def surrogate_name(self, model: Loaded) -> str:
        """The plain model that can be trained to stand in for this one. Empty if there is none."""
        trainable = model.entry and model.entry.train and self.dataset.train is not None
        return model.family if trainable else ""

    def _registered(self, entry: Model, has_weights: bool, surrogate: bool) -> Loaded:
        setup = ModelSetup(
            dataset=replace(self.dataset, test=self.dataset.test[:0]),
            input_shape=tuple(self.dataset.test[:1].inputs().shape[1:]),
            params=self.parameters(entry),
            seed=self.seed,
            surrogate=surrogate,
            device=self.device,
            has_weights=has_weights,
        )
        return Loaded(
            name=entry.name,
            network=(built_network if has_weights else trained_network)(entry, setup),
            code=digest(entry.version, code_digest(entry.build), setup.params.model_dump()),
            entry=entry,
        )
