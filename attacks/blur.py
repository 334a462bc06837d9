"""Gradient steps on a blurred model, which comes into focus as the run goes on.

A network trained against one threat often ignores small changes to a pixel, so that its gradient
there is 0. The gradient at a noisy copy of the input sees past such thresholds.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Ball, Problem

from .batches import Running, all_rows, by_norm, may_look, per_sample, take
from .losses import Loss
from .proposals import noise

_FIRST_STEP, _LAST_STEP = 0.6, 0.01
_MOMENTUM = 0.5
_BLURRED_SHARE = 0.8
"""Of the steps."""


@dataclass
class _State(Running):
    origin: Tensor
    x: Tensor
    velocity: Tensor
    draws: Tensor


def can_blur(ball: Ball) -> bool:
    return by_norm(ball, {"l2": True, "linf": True}, False)


def through_blur(problem: Problem, loss: Loss, start: Tensor, steps: int, width: float) -> Tensor:
    """The last iterate. The noise is uniform, at first over the share `width` of the box."""
    ball, target, last = problem.ball, problem.target, start.clone()
    draws = problem.random.uniform(steps)
    s = _State(all_rows(start), problem.x, start, torch.zeros_like(start), draws)
    for step in range(steps):
        low, high = ball.box(s.origin)
        at, blur = s.x, width * (1 - step / (_BLURRED_SHARE * steps))
        if blur > 0:
            at = at + noise(s.draws[:, step], at).sub_(0.5).mul_(blur * (high - low))
            at = ball.clip(at, s.origin)
        gradient = target.gradient(at, loss, s.rows)[1]
        size = gradient.flatten(1).abs().mean(1).clamp_min(1e-30)
        s.velocity = direction = s.velocity.lerp_(gradient / per_sample(size, at), 1 - _MOMENTUM)
        if ball.norm == "l2":  # a value that the box holds at its clean one would waste the step
            room = torch.maximum(direction * (high - s.x), direction * (low - s.x))
            direction = direction * room.add_((s.x - s.origin).abs_()).sign_()
        length = _LAST_STEP + _FIRST_STEP * (1 + math.cos(math.pi * step / steps)) / 2
        s.x = ball.project(s.x + length * ball.radius(at) * ball.steepest(direction), s.origin)
        if blur <= 0 and may_look(at, step) and (evaded := take(target.evaded, s.rows)).any():
            s = s.only(~evaded)
            if len(s.rows) == 0:
                break
            ball = problem.ball.subset(s.rows)
    return last.index_copy_(0, s.rows, s.x)
