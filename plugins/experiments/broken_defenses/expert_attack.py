"""The expert's attack: targeted PGD on a defence's hand-written BPDA stand-ins."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from .exhibit import StandIn
from .judging import as_output, shares

_EOT_DRAWS = 4
_CHOOSING_DRAWS = 30
_POLISHING_DRAWS = 16
_MOMENTUM = 0.75
_MARGIN_WEIGHT = 5
"""Scales a stand-in's rejection margin to the units of its logits."""

Objective = Callable[[Tensor], Tensor]
"""From inputs to what the attacker maximises, [B]."""


def expert_attack(
    model: nn.Module, stand_ins: Sequence[StandIn], x: Tensor, y: Tensor, eps: float, steps: int
) -> Tensor:
    """For a deterministic model, which is asked at every step: an evasion, or else `x`."""
    found, left = x.clone(), shares(model, x, y, 1)[0] > 0
    for targets in _targets(stand_ins[0], x, y).split([1, 2, 6]):  # most fall to the first
        for stand_in in stand_ins:
            if not left.any():
                return found
            indices = left.nonzero()[:, 0].repeat(len(targets))
            objective = partial(_targeted_margin, stand_in, y[indices], targets[:, left].flatten())
            for point in _momentum_pgd(objective, x[indices], _start(x[indices], eps), eps, steps):
                evades = (shares(model, point, y[indices], 1)[1] > 0) & left[indices]
                for index, evasion in zip(indices[evades], point[evades], strict=True):
                    found[index], left[index] = evasion, False
    return found


def expert_attack_with_eot(
    model: nn.Module, stand_ins: Sequence[StandIn], x: Tensor, y: Tensor, eps: float, steps: int
) -> Tensor:
    """For a randomised model: PGD with EOT. Returns the input that evaded in most fresh draws."""
    found, best = x.clone(), shares(model, x, y, _CHOOSING_DRAWS)[1]

    def attack(
        objective: Objective, indices: Tensor, start: Tensor, draws: int, stride: float
    ) -> None:
        *_, point = _momentum_pgd(objective, x[indices], start, eps, steps // 2, draws, stride)
        evaded = shares(model, point, y[indices], _CHOOSING_DRAWS)[1]
        better = evaded >= best[indices]
        found[indices[better]], best[indices[better]] = point[better], evaded[better]

    for targets in _targets(stand_ins[0], x, y, _CHOOSING_DRAWS):
        for stand_in in stand_ins:
            if len(indices := (best < 1).nonzero()[:, 0]):
                objective = partial(_targeted_margin, stand_in, y[indices], targets[indices])
                attack(objective, indices, _start(x[indices], eps), _EOT_DRAWS, 1)
    # A mean margin is no chance of evading. This last run works on the draws that are near a tie.
    every = torch.arange(len(x))
    best[:] = shares(model, found, y, _CHOOSING_DRAWS)[1]  # the best of many counts was lucky
    attack(partial(_evasion_probability, stand_ins[-1], y), every, found, _POLISHING_DRAWS, 0.25)
    return found


@torch.no_grad()
def _targets(stand_in: StandIn, x: Tensor, y: Tensor, draws: int = 1) -> Tensor:
    """[classes − 1, B]: the wrong classes, the likeliest first."""
    scores = torch.stack([as_output(stand_in(x)).scores for _ in range(draws)]).mean(0)
    return scores.scatter(1, y[:, None], -torch.inf).argsort(1, descending=True)[:, :-1].T


def _targeted_margin(stand_in: StandIn, y: Tensor, target: Tensor, x: Tensor) -> Tensor:
    """With a margin, only the condition that is further from being met has a gradient."""
    scores, margin = as_output(stand_in(x))
    lead = (scores.gather(1, target[:, None]) - scores.gather(1, y[:, None]))[:, 0]
    return lead if margin is None else lead.minimum(-_MARGIN_WEIGHT * margin)


def _evasion_probability(stand_in: StandIn, y: Tensor, x: Tensor) -> Tensor:
    scores, margin = as_output(stand_in(x))
    wrong = 1 - scores.mul(2).softmax(1).gather(1, y[:, None])[:, 0]
    return wrong if margin is None else wrong * torch.sigmoid(-2 * _MARGIN_WEIGHT * margin)


def _start(x: Tensor, eps: float) -> Tensor:
    return (x + eps * (2 * torch.rand_like(x) - 1)).clamp(0, 1)


def _momentum_pgd(
    objective: Objective,
    x: Tensor,
    point: Tensor,
    eps: float,
    steps: int,
    draws: int = 1,
    stride: float = 1,
) -> Iterator[Tensor]:
    """Signed steps with momentum, from `stride` × ε down to nothing along a cosine."""
    low, high = (x - eps).clamp_min(0), (x + eps).clamp_max(1)
    velocity = torch.zeros_like(x)
    for step in range(steps):
        point = point.detach().requires_grad_()
        total = torch.stack([objective(point) for _ in range(draws)]).sum()
        gradient = torch.autograd.grad(total, point)[0]
        velocity = _MOMENTUM * velocity + normalize(gradient.flatten(1), p=1).view_as(x)
        size = stride * eps * (1 + math.cos(math.pi * step / steps)) / 2
        point = (point.detach() + size * velocity.sign()).clamp(low, high)
        yield point
