"""FAB-T (Croce and Hein 2020): walks along the decision boundary towards the clean input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Ball, Problem

from .batches import Running, all_rows, keep, may_look, per_sample, take
from .hyperplane import step_to_hyperplane
from .losses import Loss, label_error
from .rounds import in_rounds, target_count

_MOST_BIAS = 0.1  # α
_OVERSHOOT = 1.05  # η
_STEP_BACK = 0.9  # β
_NEAR_ENOUGH = 1e-3
"""To the hyperplane, as a share of the way. The overshoot is fifty times that."""


@dataclass
class _State(Running):
    origin: Tensor
    x: Tensor
    nearest: Tensor
    distance: Tensor


def fab_t(problem: Problem) -> Tensor:
    def attempt(part: Problem, goal: Tensor) -> tuple[Tensor, Tensor]:
        steps = part.params.steps or part.budget.steps
        nearest, distance = walk(part, label_error(part, goal), part.x, steps)
        return nearest, distance <= part.ball.eps

    return in_rounds(problem, attempt, target_count(problem))


def walk(
    problem: Problem, loss: Loss, start: Tensor, steps: int, until_evaded: bool = False
) -> tuple[Tensor, Tensor]:
    """The nearest wrong point found, however far, and its distance (infinite if there is none)."""
    ball, target = problem.ball, problem.target
    nearest, distance = problem.x.clone(), problem.x.new_full((len(start),), torch.inf)
    s = _State(all_rows(start), problem.x, start, nearest.clone(), distance.clone())
    for step in range(1, steps + 1):
        error, gradient, _ = target.gradient(s.x, loss, s.rows)
        x = _across(ball, s.x, s.origin, error, gradient)
        scores = target(x, s.rows).scores
        wrongness = problem.labels.wrongness(scores, take(problem.y, s.rows))
        clearly = problem.labels.clearance(scores)  # the walk ends on the boundary itself
        reach = ball.length(x - s.origin)
        nearer = (wrongness > clearly) & (reach < s.distance)
        s.nearest, s.distance = keep(nearer, x, s.nearest), torch.where(nearer, reach, s.distance)
        s.x = s.origin.lerp(x, per_sample(torch.where(wrongness > 0, _STEP_BACK, 1.0), x))
        if until_evaded and may_look(x, step) and (evaded := take(target.evaded, s.rows)).any():
            nearest[s.rows], distance[s.rows] = s.nearest, s.distance
            s = s.only(~evaded)
            if len(s.rows) == 0:
                break
    nearest[s.rows], distance[s.rows] = s.nearest, s.distance
    return nearest, distance


def _across(ball: Ball, x: Tensor, origin: Tensor, error: Tensor, gradient: Tensor) -> Tensor:
    """Just past the linearised boundary, between the points nearest to `x` and to `origin`."""
    both, rise = torch.cat([x, origin]), (gradient * (x - origin)).flatten(1).sum(1)
    gaps = torch.cat([-error, rise - error])
    steps = step_to_hyperplane(ball, both, torch.cat([gradient, gradient]), gaps, _NEAR_ENOUGH)
    near, far = ball.length(steps).clamp_min(1e-8).chunk(2)
    from_here, from_origin = both.add_(steps, alpha=_OVERSHOOT).chunk(2)
    bias = (near / (near + far)).clamp_max(_MOST_BIAS)
    return ball.clip(from_here.lerp(from_origin, per_sample(bias, x)), origin)
