"""The small network, trained as usual and then hardened, with and without constraints."""

from dataclasses import replace
from typing import Literal

from pydantic import Field
from torch import nn

import bench

from . import small


class Adversarial(small.Plain):
    norm: Literal["l2", "linf"] | None = None
    """The norm trained against, if not the task's default."""
    eps: float | None = Field(None, gt=0)
    """The radius trained against, if not the task's largest default."""
    attack_steps: int = Field(5, ge=1)


class ConstrainedAdversarial(Adversarial):
    constraint_weight: float = Field(0.1, ge=0)
    """λ of Eq. 2."""


def train(network: nn.Module, setup: bench.ModelSetup) -> None:
    params = setup.params
    eps = params.eps or max(setup.dataset.eps, default=None)
    if eps is None:
        raise bench.BenchError(
            "Adversarial training needs a radius, and this data has no default. "
            "Set the model's parameters eps and norm."
        )
    shared = {"steps": params.steps, "constraint_weight": getattr(params, "constraint_weight", 0.0)}
    bench.train_network(
        network, setup, batch_size=params.batch_size, learning_rate=params.learning_rate, **shared
    )
    hardened = bench.harden(
        network,
        replace(setup.dataset, norm=params.norm or setup.dataset.norm, eps=(eps,)),
        attack_steps=params.attack_steps,
        train_batch=params.batch_size,
        seed=setup.seed,
        device=str(setup.device),
        quiet=True,
        **shared,
    )
    network.load_state_dict(hardened.state_dict())


MODELS = (
    bench.Model(
        name="small+at",
        title="Net+AT",
        summary="The small network, hardened by PGD training",
        params=Adversarial,
        build=small.build,
        train=train,
        surrogate="small",
    ),
    bench.Model(
        name="small+c+at",
        title="Net+C+AT",
        summary="The small network, hardened by PGD training with the rules",
        params=ConstrainedAdversarial,
        build=small.build,
        train=train,
        twin="small+at",
        surrogate="small",
    ),
)
