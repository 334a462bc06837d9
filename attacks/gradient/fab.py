"""FAB-T (Croce and Hein 2020): walks along the decision boundary towards the clean input."""

import torch
from torch import Tensor

from bench import Ball, Problem

from ..batches import per_sample, take
from ..driver import Best, Loop, State, once_evaded
from ..losses import Loss, label_error
from ..restarts import target_count, with_restarts
from .hyperplane import step_to_hyperplane

_MOST_BIAS = 0.1  # α
_OVERSHOOT = 1.05  # η
_STEP_BACK = 0.9  # β
_NEAR_ENOUGH = 1e-3
"""To the hyperplane, as a share of the way. The overshoot is fifty times that."""


def fab_t(problem: Problem) -> Tensor:
    def attempt(part: Problem, classes: Tensor) -> tuple[Tensor, Tensor]:
        steps = part.params.steps or part.budget.steps
        nearest = fab(part, label_error(part, classes), steps, until_evaded=False)
        return nearest.x, -nearest.value <= part.ball.eps

    return with_restarts(problem, attempt, target_count(problem))


def fab(problem: Problem, loss: Loss, steps: int, until_evaded: bool = True) -> Best:
    """The nearest wrong point, however far, and minus its distance. A step takes two calls."""
    target, labels = problem.target, problem.labels
    loop = Loop(State.at(problem, problem.x), once_evaded(problem) if until_evaded else None)
    for _step, s in loop.steps(steps):
        error, gradient, _ = target.gradient(s.x, loss, s.rows)
        x = _across(s.ball, s.x, s.origin, error, gradient)
        scores = target(x, s.rows).scores
        wrongness = labels.wrongness(scores, take(problem.y, s.rows))
        s.keep_if_nearer(wrongness > labels.clearance(scores), x)  # FAB ends on the boundary itself
        s.x = s.origin.lerp(x, per_sample(torch.where(wrongness > 0, _STEP_BACK, 1.0), x))
    return loop.best()


def _across(ball: Ball, x: Tensor, origin: Tensor, error: Tensor, gradient: Tensor) -> Tensor:
    """Just past the linearised boundary, between the points nearest to `x` and to `origin`."""
    both, rise = torch.cat([x, origin]), (gradient * (x - origin)).flatten(1).sum(1)
    gaps = torch.cat([-error, rise - error])
    steps = step_to_hyperplane(ball, both, torch.cat([gradient, gradient]), gaps, _NEAR_ENOUGH)
    near, far = ball.length(steps).clamp_min(1e-8).chunk(2)
    from_here, from_origin = both.add_(steps, alpha=_OVERSHOOT).chunk(2)
    bias = (near / (near + far)).clamp_max(_MOST_BIAS)
    return ball.clip(from_here.lerp(from_origin, per_sample(bias, x)), origin)
