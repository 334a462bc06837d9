"""The shortest step to a hyperplane that stays within the bounds."""

import torch
from torch import Tensor

from bench import Ball

_MOST_NEWTON_STEPS = 16
_TOLERANCE = 1e-5


def step_to_hyperplane(ball: Ball, x: Tensor, normal: Tensor, gap: Tensor) -> Tensor:
    """The least δ with ⟨normal, δ⟩ = gap [B]; the nearest corner if the box allows none."""
    low, high = ball.box(x)
    direction = normal.sign() * gap.sign().view(-1, *[1] * (x.ndim - 1))
    room = torch.maximum(direction * (high - x), direction * (low - x)).flatten(1)
    weight = normal.flatten(1).abs()
    scale = weight.amax(1, keepdim=True).clamp_min(1e-37)
    weight, needed = weight / scale, gap.abs()[:, None] / scale
    if ball.norm == "l1":
        moved = _one_by_one(weight, room, needed)
    else:
        speed = {"l2": weight, "linf": torch.ones_like(scale)}[ball.norm]
        moved = _together(weight, room, needed, speed)
    return moved.view_as(x).mul_(direction)


def _together(weight: Tensor, room: Tensor, needed: Tensor, speed: Tensor) -> Tensor:
    """Each coordinate moves at its own speed until it meets the box.

    What that gains is concave and piecewise linear in the time, so Newton's method from 0 climbs
    to the exact answer in a few passes, where sorting the coordinates would cost far more.
    """
    rate = weight * speed
    time, moved = torch.zeros_like(needed), torch.zeros_like(room)
    for _ in range(_MOST_NEWTON_STEPS):
        missing = needed - (weight * moved).sum(1, keepdim=True)
        slope = (room - moved).sign_().mul_(rate).sum(1, keepdim=True)
        open_ = (missing > _TOLERANCE * needed) & (slope > 0)
        if room.is_cpu and not open_.any():
            break
        time = torch.where(open_, time + missing / slope, time).clamp_max(1e30)
        moved = torch.minimum(time * speed, room)
    return moved


def _one_by_one(weight: Tensor, room: Tensor, needed: Tensor) -> Tensor:
    """The steepest coordinates go first. Few are needed, so on a CPU only those are sorted."""
    size, usable = weight.shape[1], weight * (room > 0)
    for count in (min(size, 32), min(size, 256), size) if room.is_cpu else (size,):
        steepest, order = usable.topk(count)
        gains = steepest * room.gather(1, order)
        total = gains.cumsum(1)
        if count == size or (total[:, -1:] >= needed).all():
            break
    used = torch.minimum((needed - total + gains).clamp_min(0), gains)
    return torch.zeros_like(room).scatter_(1, order, used / steepest.clamp_min(1e-37))
