"""Auto-PGD (Croce and Hein 2020, Algorithm 1), for any loss and any ball."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Problem

from .batches import Running, all_rows, choose, may_look, per_sample
from .losses import Loss

_MOMENTUM = 0.25
_LEAST_SHARE_OF_GAINS = 0.75


@dataclass(frozen=True)
class Ascent:
    best: Tensor
    """The iterate with the highest loss."""
    value: Tensor
    last_wrong: Tensor
    """The last iterate with wrong scores, or the clean input where `found` is false."""
    found: Tensor


@dataclass
class _State(Running):
    origin: Tensor
    x: Tensor
    previous: Tensor
    gradient: Tensor
    value: Tensor
    best: Tensor
    best_gradient: Tensor
    best_value: Tensor
    checked_value: Tensor
    """The best value at the last checkpoint."""
    step_size: Tensor
    gains: Tensor
    halved: Tensor
    last_wrong: Tensor
    found: Tensor


def checkpoints(steps: int) -> dict[int, int]:
    """The steps after which the step size is reviewed, each with the length of its period."""
    period, shrink, shortest = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    periods, at = {}, 0
    while (at := at + period) <= steps:
        periods[at] = period
        period = max(period - shrink, shortest)
    return periods


def ascend(
    problem: Problem,
    loss: Loss,
    start: Tensor,
    steps: int,
    first_step: float = 2.0,
    until_evaded: bool = False,
) -> Ascent:
    """`first_step` is in units of ε. With `until_evaded`, a sample stops once it is evaded."""
    ball, target, labels = problem.ball, problem.target, problem.labels
    value, gradient, output = target.gradient(start, loss)
    found = labels.wrongness(output.scores, problem.y) >= 0
    s = _State(
        rows=all_rows(start), origin=problem.x, x=start, previous=start, gradient=gradient,
        value=value, best=start, best_gradient=gradient, best_value=value, checked_value=value,
        step_size=torch.full_like(value, first_step * ball.eps), gains=torch.zeros_like(value),
        halved=torch.ones_like(found), last_wrong=choose(found, start, problem.x), found=found,
    )  # fmt: skip
    result = Ascent(start.clone(), value.clone(), s.last_wrong.clone(), found.clone())
    periods = checkpoints(steps)
    for step in range(1, steps + 1):
        if until_evaded and may_look(start, step) and (evaded := target.evaded[s.rows]).any():
            _write_back(s, result)
            s = s.only(~evaded)
            if len(s.rows) == 0:
                break
        x = torch.addcmul(s.x, ball.steepest(s.gradient), per_sample(s.step_size, s.x))
        x = ball.project(x, s.origin)
        if step > 1:
            x = ball.project(x.lerp_(2 * s.x - s.previous, _MOMENTUM), s.origin)
        s.previous, s.x = s.x, x
        if step < steps:
            value, s.gradient, output = target.gradient(x, loss, s.rows)
        else:
            output = target(x, s.rows)
            value = loss(output, s.rows)
        wrong = labels.wrongness(output.scores, problem.y[s.rows]) >= 0
        s.last_wrong, s.found = choose(wrong, x, s.last_wrong), s.found | wrong
        s.gains, s.value = s.gains + (value > s.value), value
        better = value > s.best_value
        s.best, s.best_value = choose(better, x, s.best), torch.where(better, value, s.best_value)
        s.best_gradient = choose(better, s.gradient, s.best_gradient)
        if step in periods:
            _review_step_size(s, periods[step])
    _write_back(s, result)
    return result


def _review_step_size(s: _State, period: int) -> None:
    """Halves the step, and goes back to the best point, where the loss oscillates or stalls."""
    stalled = ~s.halved & (s.best_value <= s.checked_value)
    s.halved = (s.gains <= _LEAST_SHARE_OF_GAINS * period) | stalled
    s.step_size = torch.where(s.halved, s.step_size / 2, s.step_size)
    s.x, s.gradient = choose(s.halved, s.best, s.x), choose(s.halved, s.best_gradient, s.gradient)
    s.gains, s.checked_value = torch.zeros_like(s.gains), s.best_value


def _write_back(s: _State, result: Ascent) -> None:
    result.best[s.rows], result.value[s.rows] = s.best, s.best_value
    result.last_wrong[s.rows], result.found[s.rows] = s.last_wrong, s.found
