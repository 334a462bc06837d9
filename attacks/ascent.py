"""A run of gradient steps on any loss, in any ball. `steps.py` has how each kind of ball moves."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Problem

from .batches import all_rows, by_norm, keep, may_look, per_sample, take
from .losses import Loss
from .steps import State, steps_for

_MOMENTUM = 0.7


@dataclass(frozen=True)
class Ascent:
    best: Tensor
    """The iterate with the highest loss."""
    value: Tensor
    last_wrong: Tensor
    """The last iterate with wrong scores, or the clean input where `found` is false."""
    found: Tensor


def ascend(
    problem: Problem,
    loss: Loss,
    start: Tensor,
    steps: int,
    first_step: float = 2.0,
    until_evaded: bool = False,
) -> Ascent:
    """`first_step` is in units of ε.

    With `until_evaded`, a sample stops once it is evaded, and `last_wrong` is not kept up.
    """
    ball, target, labels = problem.ball, problem.target, problem.labels
    value, gradient, output = target.gradient(start, loss)
    found = labels.wrongness(output.scores, problem.y) >= 0
    s = State(
        rows=all_rows(start), origin=problem.x, x=start, previous=start, gradient=gradient,
        value=value, best=start, best_gradient=gradient, best_value=value, checked_value=value,
        step_size=torch.full_like(value, first_step), gains=torch.zeros_like(value),
        halved=torch.ones_like(found), last_wrong=keep(found, start, problem.x), found=found,
    )  # fmt: skip
    result = Ascent(start.clone(), value.clone(), s.last_wrong.clone(), found.clone())
    method = steps_for(ball, steps, from_clean=start is problem.x)
    for step in range(1, steps + 1):
        if until_evaded and may_look(start, step) and (evaded := take(target.evaded, s.rows)).any():
            _write_back(s, result)
            s = s.only(~evaded)
            if len(s.rows) == 0:
                break
            ball = problem.ball.subset(s.rows)
        s.x = x = method.next(s, ball, step)
        if step < steps:
            value, s.gradient, output = target.gradient(x, loss, s.rows)
        else:
            output = target(x, s.rows)
            value = loss(output, s.rows)
        if not until_evaded:
            wrong = labels.wrongness(output.scores, take(problem.y, s.rows)) >= 0
            s.last_wrong, s.found = keep(wrong, x, s.last_wrong), s.found | wrong
        s.gains, s.value = s.gains + (value > s.value), value
        better = value > s.best_value
        s.best, s.best_value = keep(better, x, s.best), torch.where(better, value, s.best_value)
        s.best_gradient = keep(better, s.gradient, s.best_gradient)
        method.review(s, step)
    _write_back(s, result)
    return result


def glide(problem: Problem, loss: Loss, x: Tensor, steps: int, first_step: float) -> Tensor:
    """Ascent with momentum and a shrinking step, which evens out noise and rough ground."""
    ball, velocity = problem.ball, torch.zeros_like(x)
    for step in range(steps):
        gradient = problem.target.gradient(x, loss)[1]
        size = per_sample(gradient.flatten(1).abs().mean(1).clamp_min(1e-30), x)
        velocity = velocity.lerp(gradient / size, 1 - _MOMENTUM)
        length = first_step * (1 + math.cos(math.pi * step / steps)) / 2
        if by_norm(ball, {"l2": True, "linf": True}, False):
            x = ball.project(x + length * ball.radius(x) * ball.steepest(velocity), problem.x)
        else:
            end = ball.furthest(velocity, problem.x)
            x = end if ball.counts else ball.project(x.lerp(end, length), problem.x)
    return x


def _write_back(s: State, result: Ascent) -> None:
    result.best[s.rows], result.value[s.rows] = s.best, s.best_value
    result.last_wrong[s.rows], result.found[s.rows] = s.last_wrong, s.found
