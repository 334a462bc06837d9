"""A network for small images and flat vectors, trained from scratch in seconds."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

import bench

_MAX_VALUES = 3 * 128 * 128


class Plain(bench.Params):
    steps: int = Field(1500, ge=1)
    """Training batches."""
    learning_rate: float = Field(5e-3, gt=0)
    batch_size: int = Field(64, ge=1)
    width: int = Field(128, ge=1)
    """Units in each hidden layer."""


class Constrained(Plain):
    constraint_weight: float = Field(0.1, ge=0)
    """λ of Eq. 2."""
    rule_weights: tuple[float, ...] | None = None
    """One weight for each rule, or one for all, in place of the rules' own."""


class StronglyConstrained(Constrained):
    constraint_weight: float = Field(1.0, ge=0)
    """λ of Eq. 2."""


class Scaling(nn.Module):
    """Takes inputs from their bounds to [0, 1]."""

    low: Tensor
    width: Tensor

    def __init__(self, domain: bench.Domain, shape: tuple[int, ...]) -> None:
        super().__init__()
        blank = torch.zeros(1, *shape)
        low, width = blank + domain.limits(blank)[0], blank + domain.width(blank)
        self.register_buffer("low", low[0])
        self.register_buffer("width", width[0].masked_fill(width[0] == 0, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.low) / self.width


def build(setup: bench.ModelSetup) -> nn.Module:
    """Two hidden layers, behind two convolutions where the input is an image of some size."""
    shape, width = setup.input_shape, setup.params.width
    if math.prod(shape) > _MAX_VALUES:
        raise bench.BenchError(
            f"Inputs of shape {shape} are too large for the small network "
            f"({_MAX_VALUES} values at most). Lower --image-size, or use the model 'tl'."
        )
    domain = setup.dataset.domain
    layers: list[nn.Module] = [] if domain.is_unit else [Scaling(domain, shape)]
    if len(shape) == 3 and shape[0] <= 4 and min(shape[1:]) >= 16:
        layers += [nn.Conv2d(shape[0], 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1)]
        layers += [nn.ReLU()]
        shape = (32, shape[1] // 4, shape[2] // 4)
    layers += [nn.Flatten(), nn.Linear(math.prod(shape), width), nn.ReLU()]
    layers += [nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, len(setup.dataset.labels.names)))


def train(network: nn.Module, setup: bench.ModelSetup) -> None:
    bench.train_network(network, setup, **setup.params.model_dump(exclude={"width"}))


def model_entry(
    build: Any, train: Any, name: str, title: str, summary: str, params: type[bench.Params]
) -> bench.Model:
    """A constrained model NAME+… has NAME as its twin and its surrogate."""
    plain = name.partition("+")[0] if "+" in name else ""
    entry = bench.Model(name=name, title=title, summary=summary, build=build, train=train)
    return replace(entry, params=params, twin=plain, surrogate=plain)


_entry = partial(model_entry, build, train)
MODELS = (
    _entry("small", "Net", "A small network for small images or vectors", Plain),
    _entry("small+c", "Net+C", "The small network, trained with the rules", Constrained),
    _entry(
        "small+cc",
        "Net+CC",
        "The small network, with more weight on the rules",
        StronglyConstrained,
    ),
)
