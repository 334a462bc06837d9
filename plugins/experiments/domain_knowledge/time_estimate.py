"""Roughly how long the paper's experiments take, from the time of one pass on this device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import bench

from .protocol import data_settings

_BATCH_SIZE = 64
_STEPS, _TUNING_STEPS = 3000, 500
_PASSES_A_STEP = 3
_SHARE_OF_LAYER4 = 0.2
_SECONDS_AROUND_A_STEP = 2e-3
_SECONDS_AROUND_A_PASS = 1e-5
_PASSES_A_SAMPLE = {"quick": 1000, "standard": 2500, "paper": 10_000}


@dataclass(frozen=True)
class Cost:
    """All in seconds, as if nothing were cached."""

    dataset: bench.Dataset
    forward: float
    """One sample through the network."""

    @classmethod
    def of(cls, task: str, setup: bench.ExperimentSetup) -> Self:
        dataset = setup.dataset(task, **data_settings(task, setup.size))
        assert dataset.train is not None and dataset.val is not None
        model, few = dataset.models[0], dataset.train[:16]
        barely = replace(
            dataset, train=few, val=few, unknown_percent=0, params={model: {"steps": 1}}
        )
        network = setup.trained(model, barely)
        return cls(dataset, setup.forward_seconds(network, few.inputs()))

    @property
    def training_samples(self) -> int:
        return len(self.dataset.train or ())

    def training(self, models: Sequence[str], with_surrogates: bool = False) -> float:
        """Frozen features aside, whose time is small beside an attack's."""
        surrogates = {model.partition("+")[0] for model in models if with_surrogates}
        return sum(map(self._training, [*models, *surrogates]))

    def attacks(self, samples: int, budget: str) -> float:
        """On one row at one radius."""
        passes = min(samples, len(self.dataset.test)) * _PASSES_A_SAMPLE[budget]
        return passes * (self.forward + _SECONDS_AROUND_A_PASS)

    def _training(self, model: str) -> float:
        params = self.dataset.params.get(model, {})
        tuning_steps = params.get("tuning_steps", _TUNING_STEPS) if model.startswith("ft") else 0
        tuning = _BATCH_SIZE * _PASSES_A_STEP * _SHARE_OF_LAYER4 * self.forward
        steps = params.get("steps", _STEPS) + tuning_steps
        return float(steps * _SECONDS_AROUND_A_STEP + tuning_steps * tuning)
