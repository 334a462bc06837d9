"""FAB-T (Croce and Hein 2020): walks along the decision boundary towards the clean input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Problem

from .batches import Running, all_rows, choose, may_look, per_sample
from .hyperplane import step_to_hyperplane
from .losses import Loss, label_error
from .rounds import in_rounds, target_count

_MOST_BIAS = 0.1  # α
_OVERSHOOT = 1.05  # η
_STEP_BACK = 0.9  # β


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
        from_here = step_to_hyperplane(ball, s.x, gradient, -error)
        origin_gap = (gradient * (s.x - s.origin)).flatten(1).sum(1) - error
        from_origin = step_to_hyperplane(ball, s.origin, gradient, origin_gap)
        near, far = (ball.length(delta).clamp_min(1e-8) for delta in (from_here, from_origin))
        bias = (near / (near + far)).clamp_max(_MOST_BIAS)
        x = s.x.add(from_here, alpha=_OVERSHOOT)
        x = x.lerp_(s.origin.add(from_origin, alpha=_OVERSHOOT), per_sample(bias, x))
        x = ball.clip(x, s.origin)
        scores = target(x, s.rows).scores
        wrongness = problem.labels.wrongness(scores, problem.y[s.rows])
        clearly = problem.labels.clearance(scores)  # the walk ends on the boundary itself
        reach = ball.length(x - s.origin)
        nearer = (wrongness > clearly) & (reach < s.distance)
        s.nearest, s.distance = choose(nearer, x, s.nearest), torch.where(nearer, reach, s.distance)
        s.x = s.origin.lerp(x, per_sample(torch.where(wrongness > 0, _STEP_BACK, 1.0), x))
        if until_evaded and may_look(x, step) and (evaded := target.evaded[s.rows]).any():
            nearest[s.rows], distance[s.rows] = s.nearest, s.distance
            s = s.only(~evaded)
            if len(s.rows) == 0:
                break
    nearest[s.rows], distance[s.rows] = s.nearest, s.distance
    return nearest, distance
