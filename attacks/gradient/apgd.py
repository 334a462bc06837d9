"""Auto-PGD (Croce and Hein 2020), and the attacks APGD-CE and APGD-T.

Both attacks run every step and return the last wrong iterate, as the reference does. Stopping at
the first would give borderline points, which a detector rejects more often.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor

from bench import Params, Problem

from ..batches import keep
from ..driver import Best, Loop, once_evaded
from ..losses import Loss, cross_entropy, targeted_dlr
from ..restarts import target_count, with_restarts
from .apgd_steps import ApgdState, Steps, steps_for


class UntargetedParams(Params):
    steps: PositiveInt | None = None
    """Steps in each run. The budget's unless set."""
    restarts: PositiveInt | None = None
    """Runs from different random points. The budget's unless set."""


def apgd_ce(problem: Problem) -> Tensor:
    restarts = problem.params.restarts or problem.budget.restarts
    return with_restarts(
        problem, lambda part, _: _as_published(part, cross_entropy(part)), restarts
    )


def apgd_t(problem: Problem) -> Tensor:
    targets = target_count(problem)
    return with_restarts(
        problem, lambda part, goal: _as_published(part, targeted_dlr(part, goal)), targets
    )


def apgd(problem: Problem, loss: Loss, start: Tensor, steps: int, first_step: float) -> Best:
    """Maximises any loss in `steps` + 1 calls, until a sample is evaded. The step is in ε."""
    loop = Loop(_first_state(problem, loss, start, first_step), once_evaded(problem))
    rule = steps_for(problem.ball, steps, from_clean=start is problem.x)
    for step, s in loop.steps(steps):
        _advance(problem, loss, rule, s, step + 1)
    return loop.best()


def _as_published(problem: Problem, loss: Loss) -> tuple[Tensor, Tensor]:
    """The last wrong iterate, or else the clean input, and where there is a wrong one."""
    steps = problem.params.steps or problem.budget.steps
    start = problem.ball.random_start(problem.x, problem.random)
    s = _first_state(problem, loss, start, first_step=2.0)
    rule = steps_for(problem.ball, steps, from_clean=False)
    found = problem.labels.wrongness(s.scores, problem.y) >= 0
    last_wrong = keep(found, start, problem.x)
    for step in range(1, steps + 1):
        x = _advance(problem, loss, rule, s, step)
        wrong = problem.labels.wrongness(s.scores, problem.y) >= 0
        last_wrong, found = keep(wrong, x, last_wrong), found | wrong
    return last_wrong, found


def _first_state(problem: Problem, loss: Loss, start: Tensor, first_step: float) -> ApgdState:
    value, gradient, output = problem.target.gradient(start, loss)
    s = ApgdState.at(
        problem,
        start,
        previous=start,
        scores=output.scores,
        gradient=gradient,
        value=value,
        best_gradient=gradient,
        checked_value=value,
        step_size=torch.full_like(value, first_step),
        gains=torch.zeros_like(value),
        halved=torch.ones_like(value, dtype=torch.bool),
    )
    s.best, s.best_value = start, value
    return s


def _advance(problem: Problem, loss: Loss, rule: Steps, s: ApgdState, step: int) -> Tensor:
    """Takes one step, counted from 1, and returns the point that it queried."""
    before, s.x = s.x, (x := rule.next(s, step))
    if step < rule.steps:
        value, s.gradient, output = problem.target.gradient(x, loss, s.rows)
    else:
        output = problem.target(x, s.rows)
        value = loss(output, s.rows)
    if problem.ball.counts:  # where a step often stands still, and rounding is no gain
        value = value.where((x != before).flatten(1).any(1), s.value)
    s.gains, s.value, s.scores = s.gains + (value > s.value), value, output.scores
    better = value > s.best_value
    s.keep(better, x, value)
    s.best_gradient = keep(better, s.gradient, s.best_gradient)
    rule.review(s, step)
    return x
