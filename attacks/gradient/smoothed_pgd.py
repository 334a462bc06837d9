"""PGD with momentum on a smoothed model, whose smoothing fades as the run goes on.

A network trained against one threat often ignores small changes to a pixel, so that its gradient
there is 0. The gradient at a noisy copy of the input sees past such thresholds. Without that noise
it is momentum PGD (Dong et al. 2018), which evens out a rough or random loss.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Problem

from ..batches import cosine_decay, noise, per_sample
from ..driver import Loop, State, once_evaded
from ..losses import Loss

_LAST_STEP = 0.01
_MOMENTUM = 0.5
_SMOOTHED_SHARE = 0.8
"""Of the steps."""


@dataclass(kw_only=True)
class MomentumState(State):
    velocity: Tensor
    draws: Tensor


def smoothed_pgd(
    problem: Problem, loss: Loss, start: Tensor, steps: int, first_step: float, width: float
) -> Tensor:
    """The last iterate. The noise is uniform, at first over the share `width` of the box."""
    draws = problem.random.uniform(steps)
    state = MomentumState.at(problem, start, velocity=torch.zeros_like(start), draws=draws)
    loop = Loop(state, once_evaded(problem))
    for step, s in loop.steps(steps):
        at, spread = s.x, width * (1 - step / (_SMOOTHED_SHARE * steps))
        if spread > 0:
            low, high = s.ball.box(s.origin)
            at = at + noise(s.draws[:, step], at).sub_(0.5).mul_(spread * (high - low))
            at = s.ball.clip(at, s.origin)
        gradient = problem.target.gradient(at, loss, s.rows)[1]
        advance(s, gradient, _LAST_STEP + first_step * cosine_decay(step, steps))
        s.best = s.x
    return loop.best().x


def advance(s: MomentumState, gradient: Tensor, length: float | Tensor) -> None:
    """One step with momentum. `length` is in units of ε, and broadcasts against the points."""
    size = gradient.flatten(1).abs().mean(1).clamp_min(1e-30)
    s.velocity.lerp_(gradient / per_sample(size, gradient), 1 - _MOMENTUM)
    s.x = _next(s, length)


def _next(s: MomentumState, length: float | Tensor) -> Tensor:
    ball, direction = s.ball, s.velocity
    if not (ball.moves_inputs and ball.norm in ("l2", "linf")):  # Frank–Wolfe
        end = ball.furthest(direction, s.origin)
        return end if ball.counts else ball.project(s.x.lerp(end, length), s.origin)
    if ball.norm == "l2":  # a value that the box holds at its clean one would waste the step
        low, high = ball.box(s.origin)
        room = torch.maximum(direction * (high - s.x), direction * (low - s.x))
        direction = direction * room.add_((s.x - s.origin).abs_()).sign_()
    return ball.project(s.x + length * ball.radius(s.x) * ball.steepest(direction), s.origin)
