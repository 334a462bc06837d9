"""What the host does for an experiment: runs, data and trained models, all resumable or cached."""

from typing import Any

from torch import nn

from ..data.dataset import Dataset
from ..errors import BenchError
from ..plugin.entries import Attack
from ..plugin.setups import ExperimentSetup
from ..report.result import Result
from .datasets import load_dataset
from .progress import say
from .runner import run
from .selection import checked_registry
from .settings import Settings, settings_from
from .subjects import Workshop


def run_for(setup: ExperimentSetup, name: str, given: dict[str, Any]) -> Result:
    own = given["attack"] if isinstance(given.get("attack"), Attack) else None
    settings = _settings(
        setup, given | {"out": setup.out / name} | ({"attack": None} if own else {})
    )
    registry = checked_registry(settings)
    if own:
        registry.attacks.add(own, "the experiment")
        settings = settings.model_copy(update={"attack": (own.name,)})
    say(f"Run {settings.out}")
    result = run(settings, registry, load_dataset(settings, registry))
    if result.failed:
        raise BenchError(f"A cell of {result.folder} failed; its table.md says why.")
    return result


def dataset_for(setup: ExperimentSetup, given: dict[str, Any]) -> Dataset:
    settings = _settings(setup, given)
    return load_dataset(settings, checked_registry(settings))


def network_for(
    setup: ExperimentSetup, model: str, dataset: Dataset, given: dict[str, Any]
) -> nn.Module:
    settings = _settings(setup, given)
    workshop = Workshop(dataset, settings, checked_registry(settings), setup.device)
    return workshop.subject(model, None).network.to(setup.device)


def _settings(setup: ExperimentSetup, given: dict[str, Any]) -> Settings:
    usual = {"data": setup.folder(given["task"]) if "task" in given else None}
    return settings_from(usual | {"seed": setup.seed, "device": str(setup.device)} | given)
