"""Adversarial training (Madry et al. 2018) of the small network, with and without constraints."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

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


def ascend(ball: bench.Ball, steps: int, x: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """Projected gradient ascent on the training objective, from a random point in the ball."""
    origin = ball.origin_of(x)
    point = ball.project(origin + ball.eps / 2 * ball.steepest(torch.randn_like(x)), origin)
    for _ in range(steps):
        (gradient,) = torch.autograd.grad(loss(ball.inputs(point.requires_grad_(), x)), point)
        step = 2.5 * ball.eps / steps * ball.steepest(gradient)
        point = ball.project(point.detach() + step, origin)
    return ball.inputs(point, x)


def train(network: nn.Module, setup: bench.ModelSetup) -> None:
    params = setup.params
    eps = params.eps or max(setup.dataset.eps, default=None)
    if eps is None:
        raise bench.BenchError(
            "Adversarial training needs a radius, and this data has no default. "
            "Set the model's parameters eps and norm."
        )
    norm, domain = params.norm or setup.dataset.norm, setup.dataset.domain
    ball = (
        bench.TableBall.around(bench.Ball.of(norm, eps), domain)
        if isinstance(domain, bench.TableDomain)
        else bench.Ball.of(norm, eps, domain)
    )
    schedule = params.model_dump(exclude={"width", "norm", "eps", "attack_steps"})
    perturb = partial(ascend, ball, params.attack_steps)
    bench.train_network(network, setup, perturb=perturb, **schedule)


MODELS = (
    bench.Model(
        name="small+at",
        title="Net+AT",
        summary="The small network, trained on adversarial examples",
        params=Adversarial,
        build=small.build,
        train=train,
        surrogate="small",
    ),
    bench.Model(
        name="small+c+at",
        title="Net+C+AT",
        summary="The small network, trained on adversarial examples and with the rules",
        params=ConstrainedAdversarial,
        build=small.build,
        train=train,
        twin="small+at",
        surrogate="small",
    ),
)
