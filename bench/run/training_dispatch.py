"""Hands training to an executor: light models to this machine's cores, or any model to Dask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import torch
from torch import Tensor, nn

from ..cache.dependencies import count_as_read, files_in, watching
from ..errors import BenchError, describe
from ..plugin.entries import Model
from ..plugin.setups import ModelSetup
from ..runtime.cores import is_light, usable_cores
from ..runtime.progress import quietly
from ..training.trained_models import built_network, is_cached, trained_network, trained_tensors
from .devices import worker_device
from .executors.dask import DaskCluster
from .executors.executor import Workload
from .executors.fork_pool import ForkPool, can_fork

Untrained = tuple[Model, ModelSetup, nn.Module]
Trained = tuple[dict[str, Tensor], list[str]]
"""The tensors that training changed, and the files that it read."""


def train_side_by_side(models: Sequence[tuple[Model, ModelSetup]]) -> None:
    """Fills the cache with the light models, one on each core. A heavy one can use threads."""
    if len(models) < 2 or usable_cores() < 2 or not can_fork():
        return
    built = ((entry, setup, built_network(entry, setup)) for entry, setup in models)
    light = takewhile(lambda one: is_light(one[2], one[1].input_shape), built)
    lacking = [model for model in light if not is_cached(*model)]
    if len(lacking) > 1:
        with ForkPool(_IntoTheCache(lacking), min(usable_cores(), len(lacking))) as pool:
            list(pool.map(range(len(lacking))))


def train_on_cluster(
    address: str, device: str | None, entry: Model, setup: ModelSetup, network: nn.Module
) -> dict[str, Tensor]:
    """Trains on a worker's own device, unless `device` names one."""
    untrained = entry, replace(setup, device=torch.device("cpu")), network
    with DaskCluster(_OnAWorker(device), address) as cluster:
        [(_, (tensors, files))] = cluster.map([untrained])
    count_as_read(files)
    return tensors


@dataclass
class _IntoTheCache(Workload[int, None]):
    """For forks, which inherit the models and share the cache. An item is a place in `models`."""

    models: list[Untrained]

    def run(self, item: int) -> None:
        entry, setup, _ = self.models[item]
        with quietly(True):  # several bars would overwrite each other
            trained_network(entry, setup)


@dataclass
class _OnAWorker(Workload[Untrained, Trained]):
    """The data travels with the item, so that only the worker that trains on it gets it."""

    device: str | None
    worker: int = 0

    def start_on(self, worker: int) -> None:
        self.worker = worker

    def run(self, item: Untrained) -> Trained:
        entry, setup, network = item
        setup = replace(setup, device=worker_device(self.device, self.worker))
        with watching() as sources:
            tensors = trained_tensors(entry, setup, network)
        return tensors, files_in(sources)

    def failure(self, item: Untrained, error: Exception) -> Trained:
        raise BenchError(
            f"A worker could not train {item[0].name} ({describe(error)}). It needs the same "
            "packages, and image files under the same path. Or run `bench train` here first."
        ) from error
