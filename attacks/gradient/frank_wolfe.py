"""Frank–Wolfe steps on two conditions at once: wrong, and accepted.

Steps on one loss zigzag along the margin's boundary, and miss an evasion that only just exists.
Each step here takes both boundaries for planes, and finds the point of the ball that is furthest
past both. Where they are planes, the first step is optimal.
"""

import torch
from torch import Tensor

from bench import Ball, Output, Problem

from ..batches import choose, per_sample
from ..driver import Best, Loop, State, once_evaded
from ..losses import Loss, label_error

_HALVINGS = 8


def frank_wolfe(problem: Problem, loss: Loss, classes: Tensor, start: Tensor, steps: int) -> Best:
    """Towards the `classes` [B], in a convex ball, at two passes a step. `loss` picks the best."""
    loop = Loop(State.at(problem, start), once_evaded(problem))
    for step, s in loop.steps(steps):
        values, gradients, output = _conditions(problem.subset(s.rows), classes[s.rows], s.x)
        value = loss(output, s.rows)
        s.keep(value > s.best_value, s.x, value)
        goal = _furthest_past_both(s.ball, s.origin, s.x, values, gradients)
        s.x = s.ball.project(s.x.lerp(goal, 2 / (step + 2)), s.origin)
    return loop.best()


def _conditions(problem: Problem, classes: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Output]:
    """The error and minus the margin [2, B], and their gradients [2, B, ...], from one call."""
    count = len(x)
    twice = torch.arange(count, device=x.device).repeat(2)
    doubled = problem.subset(twice)
    error = label_error(doubled, classes[twice])

    def either(output: Output, rows: Tensor) -> Tensor:
        wrong = error(output, rows)
        return wrong if output.margin is None else wrong.where(rows < count, -output.margin)

    values, gradients, output = doubled.target.gradient(x[twice], either)
    return values.view(2, -1), gradients.unflatten(0, (2, -1)), output.map(lambda t: t[:count])


def _furthest_past_both(
    ball: Ball, origin: Tensor, x: Tensor, values: Tensor, gradients: Tensor
) -> Tensor:
    """By bisection on the Lagrange multiplier. Both planes are scaled to a slope of 1."""
    slopes = gradients.flatten(2).norm(dim=2).clamp_min(1e-30)
    values, gradients = values / slopes, gradients / slopes.view(*slopes.shape, *[1] * (x.ndim - 1))

    def tried(weight: Tensor) -> tuple[Tensor, Tensor]:
        """The best point for that weight on the second plane, and by how much the first leads."""
        point = ball.furthest(gradients[0].lerp(gradients[1], per_sample(weight, x)), origin)
        first, second = values + (gradients * (point - x)).flatten(2).sum(2)
        return point, first - second

    weight = x.new_full((len(x),), 0.5)
    (low, low_lead), (high, high_lead) = tried(0 * weight), tried(2 * weight)
    for halving in range(_HALVINGS):
        point, lead = tried(weight)
        more = lead > 0
        low, low_lead = choose(more, point, low), lead.where(more, low_lead)
        high, high_lead = choose(more, high, point), high_lead.where(more, lead)
        weight = weight + torch.where(more, 1, -1) / 2 ** (halving + 2)
    # The two conditions are level somewhere between the last two corners.
    share = (low_lead / (low_lead - high_lead).clamp_min(1e-30)).clamp(0, 1)
    return low.lerp(high, per_sample(share, x))
