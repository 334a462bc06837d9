"""σ-zero (Cinà et al. 2025): descent on the loss and a smooth count, with small changes cut off."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Problem

from .batches import Running, all_rows, choose, may_look, per_sample, scaled
from .losses import Loss

_SIGMA = 1e-3
_MOMENTUM, _MEMORY = 0.9, 0.999
_FIRST_CUT = 0.3
_CUT_PACE = 10
"""How far the cut can move in a whole run, as in the paper's 1,000 steps of 0.01."""


@dataclass
class _State(Running):
    origin: Tensor
    x: Tensor
    cut: Tensor
    mean: Tensor
    """Adam's, of the gradients, and `squares` of their squares."""
    squares: Tensor
    nearest: Tensor
    distance: Tensor


def sigma_zero(
    problem: Problem, loss: Loss, start: Tensor, steps: int, until_evaded: bool = False
) -> tuple[Tensor, Tensor]:
    """The sparsest point with `loss` above 0, and its distance (infinite if there is none)."""
    ball, target, domain = problem.ball, problem.target, problem.ball.domain
    width, size = domain.width(start), start[0].numel()
    nearest, distance = problem.x.clone(), start.new_full((len(start),), torch.inf)
    cut = torch.full_like(distance, _FIRST_CUT)
    s = _State(
        all_rows(start),
        problem.x,
        start,
        cut,
        0 * start,
        0 * start,
        nearest.clone(),
        distance.clone(),
    )
    for step in range(steps):
        value, gradient, output = target.gradient(s.x, loss, s.rows)
        wrong, count = value > problem.labels.clearance(output.scores), ball.length(s.x - s.origin)
        nearer = wrong & (count < s.distance)
        s.nearest, s.distance = choose(nearer, s.x, s.nearest), count.where(nearer, s.distance)
        pace = 0.1 + 0.9 * (1 + math.cos(math.pi * step / steps)) / 2
        delta = (s.x - s.origin) / width
        shrink = 2 * _SIGMA / size * delta / (delta.square() + _SIGMA).square()
        pull = scaled(gradient * width * per_sample(~wrong, gradient) - shrink)
        s.mean = s.mean.lerp(pull, (1 - _MOMENTUM) / (1 - _MOMENTUM ** (step + 1)))
        s.squares = s.squares.lerp(pull.square(), (1 - _MEMORY) / (1 - _MEMORY ** (step + 1)))
        x = ball.clip(s.x + pace * width * s.mean / (s.squares.sqrt() + 1e-8), s.origin)
        change = domain.as_image((x - s.origin) / width).abs()
        small = change.amax(1, keepdim=True) < per_sample(s.cut, change)
        s.x = torch.where(domain.from_image(small.expand_as(change), x), s.origin, x)
        s.cut = (s.cut + pace * min(_CUT_PACE / steps, 0.05) * (2.0 * wrong - 1)).clamp(0, 1)
        if until_evaded and may_look(x, step) and (evaded := target.evaded[s.rows]).any():
            nearest[s.rows], distance[s.rows] = s.nearest, s.distance
            s = s.only(~evaded)
            if len(s.rows) == 0:
                break
    nearest[s.rows], distance[s.rows] = s.nearest, s.distance
    return nearest, distance
