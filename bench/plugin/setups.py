"""What the host hands to the entries of a plugin. These dataclasses may gain fields."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..data.dataset import Dataset
from ..data.labels import Labels
from ..data.split import Split
from ..storage.cache import cached_tensors

if TYPE_CHECKING:
    from ..knowledge.knowledge import Knowledge
    from ..models.classifier import Classifier
    from ..report.result import Result
    from .entries import Attack


@dataclass(frozen=True, kw_only=True)
class TaskSetup:
    folder: Path | None
    """`--data`, or else `$BENCH_DATA/<task>` if that exists."""
    image_size: int | None
    params: Any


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


@dataclass(frozen=True, kw_only=True)
class DefenseSetup:
    classifier: "Classifier"
    """In eval mode, on `device`, and shared with other rows: wrap it, never change it."""
    labels: Labels
    train: Split | None
    val: Split
    knowledge: "Knowledge | None"
    reject_rate: float
    """The share of `val` that the defence may reject."""
    params: Any
    seed: int
    device: torch.device
    batch_size: int
    cache_key: str

    def apply(self, function: Callable[[Tensor], Tensor], split: Split) -> Tensor:
        """`function` of every input in `split`, [N, ...], a batch at a time without gradients."""
        with torch.no_grad():
            batches = split.batches(self.batch_size)
            return torch.cat([function(batch.inputs().to(self.device)) for batch in batches])

    def remember(self, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """The defence's state. `compute` runs once for this classifier, data, code and settings."""
        state = cached_tensors(f"defenses/{self.cache_key}", compute)
        return {name: tensor.to(self.device) for name, tensor in state.items()}


@dataclass(frozen=True, kw_only=True)
class ExperimentSetup:
    size: str
    """`paper`, or `small`, which two cores finish."""
    out: Path
    """An existing folder. The host writes `report.md` there."""
    data: Path | None = None
    """`--data`."""
    data_root: Path | None = None
    """`$BENCH_DATA`."""
    device: torch.device
    seed: int
    """The first of the seeds."""

    def folder(self, name: str) -> Path | None:
        """`--data`, or else `$BENCH_DATA/<name>` if that exists."""
        if self.data is None and self.data_root is not None and (self.data_root / name).exists():
            return self.data_root / name
        return self.data

    # The runner imports this module, so these import it late.

    def run(self, name: str, **settings: Any) -> "Result":
        """`bench run` into `out/name`. `attack` may also be an `Attack` that is not registered."""
        from ..run.experiments import run_for

        return run_for(self, name, settings)

    def report(self, results: "Iterable[Result]", name: str = "") -> None:
        """`bench report` into `out/name`."""
        from ..report.page.writing import write_page

        write_page(results, self.out / name)

    def dataset(self, task: str, **settings: Any) -> Dataset:
        """A registered task's data. `settings` are `image_size` and `params`, as for `run`."""
        from ..run.experiments import dataset_for

        return dataset_for(self, settings | {"task": task})

    def trained(self, model: str, dataset: Dataset, **settings: Any) -> nn.Module:
        """A registered model on `device`, trained once. `settings` are `seed` and `params`."""
        from ..run.experiments import network_for

        return network_for(self, model, dataset, settings)

    def attack(self, name: str) -> "Attack":
        """A registered attack."""
        from .registry import Registry

        return Registry().attacks.get(name)
