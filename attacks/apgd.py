"""APGD-CE and APGD-T. Both run every step and return the last wrong iterate, as the reference
does: stopping at the first would give borderline points, which a detector rejects more often."""

from pydantic import PositiveInt
from torch import Tensor

from bench import Params, Problem

from .ascent import ascend
from .losses import Loss, cross_entropy, targeted_dlr
from .rounds import in_rounds, target_count


class UntargetedParams(Params):
    steps: PositiveInt | None = None
    """Steps in each run. The budget's unless set."""
    restarts: PositiveInt | None = None
    """Runs from different random points. The budget's unless set."""


def apgd_ce(problem: Problem) -> Tensor:
    restarts = problem.params.restarts or problem.budget.restarts
    return in_rounds(problem, lambda part, _: _run(part, cross_entropy(part)), restarts)


def apgd_t(problem: Problem) -> Tensor:
    targets = target_count(problem)
    return in_rounds(problem, lambda part, goal: _run(part, targeted_dlr(part, goal)), targets)


def _run(problem: Problem, loss: Loss) -> tuple[Tensor, Tensor]:
    start = problem.ball.random_start(problem.x, problem.random)
    ascent = ascend(problem, loss, start, problem.params.steps or problem.budget.steps)
    return ascent.last_wrong, ascent.found
