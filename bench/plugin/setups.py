"""What the host hands to the entries of a plugin. These dataclasses may gain fields."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..cache.store import cached_tensors
from ..data.attributes import Attributes
from ..data.dataset import Dataset
from ..data.domain import Domain
from ..data.labels import Labels
from ..data.split import Split
from ..knowledge.knowledge import Knowledge
from ..model.classifier import Classifier
from ..threat.ball import Ball


@dataclass(frozen=True, kw_only=True)
class TaskSetup:
    folder: Path | None
    """`--data`, or else `$BENCH_DATA/<task>` if that exists."""
    image_size: int | None
    params: Any
    features: Path | None = None
    """`--features`, which a task of tables takes in place of its own file."""


@dataclass(frozen=True, kw_only=True)
class ModelSetup:
    """`build` and `train` run with torch's global generator seeded from `seed`."""

    dataset: Dataset
    """The task's data. Its `test` split is empty."""
    input_shape: tuple[int, ...]
    params: Any
    seed: int
    surrogate: bool
    """Whether this is the attacker's copy, to be trained on another draw of the training set."""
    device: torch.device
    has_weights: bool = False
    """Whether the user's checkpoint will be loaded into what `build` returns."""


@dataclass(frozen=True, kw_only=True)
class LoaderSetup:
    source: Any
    """What the loader accepted: text, or a Python object. Never change it."""
    dataset: Dataset
    """The task's data, with its `domain` and `labels`. Its `test` split is empty."""
    input_shape: tuple[int, ...]
    params: Any
    has_weights: bool = False
    """Whether the user's checkpoint will be loaded into the judged module."""
    trusted: bool = False
    """`--trust-model`. Without it, refuse a file that could run code."""
    sources: tuple[str, ...] = ()
    """The text of each model and surrogate that the run names."""


@dataclass(frozen=True, kw_only=True)
class CardSetup:
    source: str
    """The text after `--model`."""
    image_size: int | None
    """`--image-size`, which takes the place of the model's own."""
    params: Any


def rate_suffix(reject_rate: float) -> str:
    return f"-at-{reject_rate!r}"


@dataclass(frozen=True, kw_only=True)
class DefenseSetup:
    classifier: Classifier
    """In eval mode, on `device`, and shared with other rows: wrap it, never change it."""
    labels: Labels
    train: Split | None
    val: Split
    knowledge: Knowledge | None
    reject_rate: float
    """The share of `val` that the defence may reject."""
    params: Any
    seed: int
    device: torch.device
    batch_size: int
    cache_key: str
    """A hash of the classifier, data, code and settings, and the `rate_suffix`."""
    domain: Domain = field(default_factory=Domain)
    seen_train: Split | None = None
    """`train` with only the labels that %L and %P show to a model in training."""
    seen_val: Split | None = None
    ball: Ball | None = None
    """The run's norm, at the radius that holds the whole domain. `within` gives a smaller one."""
    attributes: Attributes | None = None
    """`--attributes`."""

    def apply(self, function: Callable[[Tensor], Tensor], split: Split) -> Tensor:
        """`function` of every input in `split`, [N, ...], a batch at a time without gradients."""
        with torch.no_grad():
            batches = split.batches(self.batch_size)
            return torch.cat([function(batch.inputs().to(self.device)) for batch in batches])

    def remember(
        self, compute: Callable[[], dict[str, Tensor]], *, any_rate: bool = False
    ) -> dict[str, Tensor]:
        """The defence's state. `compute` runs once for this classifier, data, code and settings.

        With `any_rate`, it must not read `reject_rate`, and all rates share its result.
        """
        key = self.cache_key
        if any_rate:
            key = key.replace(rate_suffix(self.reject_rate), "")
        state = cached_tensors(f"defenses/{key}", compute, uses=[compute])
        return {name: tensor.to(self.device) for name, tensor in state.items()}
