"""A registered model with its trained weights: from the cache, or trained once and put there."""

import copy
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from ..cache.code_hash import code_digest
from ..cache.data_hash import digest, weights_digest
from ..cache.store import cached_tensors, has_tensors
from ..errors import BenchError, describe
from ..plugin.entries import Model
from ..plugin.setups import ModelSetup
from ..runtime.cores import is_light, threads_for
from ..runtime.seeding import seeded
from .semi_supervised import train_network

Trainer = Callable[[Model, ModelSetup, nn.Module], dict[str, Tensor]]
"""What runs `trained_tensors` somewhere else."""


def trained_network(entry: Model, setup: ModelSetup, trainer: Trainer | None = None) -> nn.Module:
    """The model in eval mode. Every call with the same settings gives the same weights."""
    network = built_network(entry, setup)
    if entry.train is not None:
        name = _cache_name(entry, setup, network)
        train = partial(_train, entry, setup, network, trainer)
        trained = cached_tensors(name, train, uses=(entry.train, network))
        network.load_state_dict(network.state_dict() | trained)
    network.eval()
    return network


def is_cached(entry: Model, setup: ModelSetup, untrained: nn.Module) -> bool:
    return has_tensors(_cache_name(entry, setup, untrained), uses=(entry.train, untrained))


def built_network(entry: Model, setup: ModelSetup) -> nn.Module:
    """The model before training, to load weights into."""
    network = _call(entry, "build", setup)
    if not isinstance(network, nn.Module):
        raise BenchError(
            f"The model '{entry.name}' must build a torch.nn.Module, not {type(network).__name__}."
        )
    return network


def _call(entry: Model, step: str, setup: ModelSetup, *network: nn.Module) -> Any:
    seed = int(digest(setup.seed, setup.surrogate, step)[:8], 16)
    try:
        with seeded(seed, setup.device), torch.inference_mode(False), torch.enable_grad():
            return getattr(entry, step)(*network, setup)
    except (BenchError, OSError):
        raise
    except Exception as error:
        raise BenchError(f"The model '{entry.name}' failed to {step}: {describe(error)}") from error


def _train(
    entry: Model, setup: ModelSetup, network: nn.Module, trainer: Trainer | None
) -> dict[str, Tensor]:
    if setup.dataset.train is None:
        raise BenchError(
            f"The model '{entry.name}' must be trained, but the data has no training split. "
            "Add one (x_train and y_train, or a train folder), or give --weights."
        )
    print(f"Training {entry.name}{' as a surrogate' if setup.surrogate else ''}", file=sys.stderr)
    return (trainer or trained_tensors)(entry, setup, network)


def trained_tensors(entry: Model, setup: ModelSetup, network: nn.Module) -> dict[str, Tensor]:
    """Trains a copy. Returns only the tensors that changed, so no frozen backbone is stored."""
    trained = copy.deepcopy(network).to(setup.device)
    with threads_for(is_light(network, setup.input_shape)):
        _call(entry, "train", setup, trained)
    before = network.state_dict()
    return {
        name: tensor.cpu()
        for name, tensor in trained.state_dict().items()
        if not torch.equal(tensor.cpu(), before[name].cpu())
    }


@cache
def _training_digest() -> str:
    return code_digest(train_network, whole_packages=False)


def _cache_name(entry: Model, setup: ModelSetup, untrained: nn.Module) -> str:
    data = setup.dataset
    return "models/" + digest(
        [entry.name, entry.version, setup.seed, setup.surrogate],
        setup.params.model_dump(mode="json"),
        [split and split.digest() for split in (data.train, data.val)],
        [asdict(data.labels), data.labelled_percent, data.unknown_percent, data.upsample_to],
        [data.norm, data.eps, data.domain.record["features"] or data.domain.bounds],
        None if data.knowledge is None else data.knowledge.digest,
        # Only the files that they reach, so that an edit elsewhere in a package trains nothing.
        code_digest(entry.build, entry.train or entry.build, whole_packages=False),
        _training_digest(),
        weights_digest(untrained),
    )
