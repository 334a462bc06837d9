"""The search that every written attack shares: PGD on its stand-ins, aimed at each class."""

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
"""The logits of lead that one unit of a stand-in's margin is worth."""

Gain = Callable[[Tensor], Tensor]
"""From inputs to what the attacker maximises, [B]."""


def written_attack(
    model: nn.Module, stand_ins: Sequence[StandIn], x: Tensor, y: Tensor, eps: float, steps: int
) -> Tensor:
    """For a deterministic model, which is asked at every step: an evasion, or else `x`."""
    found, left = x.clone(), shares(model, x, y, 1)[0] > 0
    for targets in _targets(stand_ins[0], x, y).split([1, 2, 6]):  # most fall to the first
        for stand_in in stand_ins:
            if not left.any():
                return found
            rows = left.nonzero()[:, 0].repeat(len(targets))
            gain = partial(_lead, stand_in, y[rows], targets[:, left].flatten())
            for point in _ascent(gain, x[rows], _start(x[rows], eps), eps, steps):
                evades = (shares(model, point, y[rows], 1)[1] > 0) & left[rows]
                for row, evasion in zip(rows[evades], point[evades], strict=True):
                    found[row], left[row] = evasion, False
    return found


def written_attack_on_draws(
    model: nn.Module, stand_ins: Sequence[StandIn], x: Tensor, y: Tensor, eps: float, steps: int
) -> Tensor:
    """For a randomised model: the input that evaded most often, in draws of its own."""
    found, best = x.clone(), shares(model, x, y, _CHOOSING_DRAWS)[1]

    def climb(gain: Gain, rows: Tensor, start: Tensor, draws: int, stride: float) -> None:
        *_, point = _ascent(gain, x[rows], start, eps, steps // 2, draws, stride)
        evaded = shares(model, point, y[rows], _CHOOSING_DRAWS)[1]
        better = evaded >= best[rows]
        found[rows[better]], best[rows[better]] = point[better], evaded[better]

    for targets in _targets(stand_ins[0], x, y, _CHOOSING_DRAWS):
        for stand_in in stand_ins:
            if len(rows := (best < 1).nonzero()[:, 0]):
                gain = partial(_lead, stand_in, y[rows], targets[rows])
                climb(gain, rows, _start(x[rows], eps), _EOT_DRAWS, 1)
    # A mean lead is not a chance of evading. This last run works on the draws that are near a tie.
    every = torch.arange(len(x))
    best[:] = shares(model, found, y, _CHOOSING_DRAWS)[1]  # the best of many counts was lucky
    climb(partial(_chance, stand_ins[-1], y), every, found, _POLISHING_DRAWS, 0.25)
    return found


@torch.no_grad()
def _targets(stand_in: StandIn, x: Tensor, y: Tensor, draws: int = 1) -> Tensor:
    """[classes − 1, B]: the wrong classes, the likeliest first."""
    scores = torch.stack([as_output(stand_in(x)).scores for _ in range(draws)]).mean(0)
    return scores.scatter(1, y[:, None], -torch.inf).argsort(1, descending=True)[:, :-1].T


def _lead(stand_in: StandIn, y: Tensor, target: Tensor, x: Tensor) -> Tensor:
    """With a margin, only the condition that is further from being met has a gradient."""
    scores, margin = as_output(stand_in(x))
    lead = (scores.gather(1, target[:, None]) - scores.gather(1, y[:, None]))[:, 0]
    return lead if margin is None else lead.minimum(-_MARGIN_WEIGHT * margin)


def _chance(stand_in: StandIn, y: Tensor, x: Tensor) -> Tensor:
    scores, margin = as_output(stand_in(x))
    wrong = 1 - scores.mul(2).softmax(1).gather(1, y[:, None])[:, 0]
    return wrong if margin is None else wrong * torch.sigmoid(-2 * _MARGIN_WEIGHT * margin)


def _start(x: Tensor, eps: float) -> Tensor:
    return (x + eps * (2 * torch.rand_like(x) - 1)).clamp(0, 1)


def _ascent(
    gain: Gain, x: Tensor, point: Tensor, eps: float, steps: int, draws: int = 1, stride: float = 1
) -> Iterator[Tensor]:
    """Signed steps with momentum, from `stride` × ε down to nothing along a cosine."""
    low, high = (x - eps).clamp_min(0), (x + eps).clamp_max(1)
    velocity = torch.zeros_like(x)
    for step in range(steps):
        point = point.detach().requires_grad_()
        total = torch.stack([gain(point) for _ in range(draws)]).sum()
        gradient = torch.autograd.grad(total, point)[0]
        velocity = _MOMENTUM * velocity + normalize(gradient.flatten(1), p=1).view_as(x)
        size = stride * eps * (1 + math.cos(math.pi * step / steps)) / 2
        point = (point.detach() + size * velocity.sign()).clamp(low, high)
        yield point
