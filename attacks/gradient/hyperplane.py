"""The shortest step to a hyperplane that stays within the bounds."""

import torch
from torch import Tensor

from bench import Ball

_MOST_NEWTON_STEPS = 16


def step_to_hyperplane(
    ball: Ball, x: Tensor, normal: Tensor, gap: Tensor, tolerance: float = 1e-5
) -> Tensor:
    """The least δ with ⟨normal, δ⟩ = gap [B]; the nearest corner if the box allows none."""
    low, high = ball.box(x)
    direction = normal.sign().mul_(gap.sign().view(-1, *[1] * (x.ndim - 1)))
    room = (high - x).mul_(direction).clamp_min_((low - x).mul_(direction)).flatten(1)
    weight = normal.flatten(1).abs()
    scale = weight.amax(1, keepdim=True).clamp_min(1e-37)
    weight, needed = weight.div_(scale), gap.abs()[:, None] / scale
    if ball.norm == "l1":
        moved = _one_by_one(weight, room, needed)
    else:
        speed = {"l2": weight, "linf": torch.ones_like(scale)}[ball.norm]
        moved = _together(weight, room, needed, speed, tolerance)
    return moved.view_as(x).mul_(direction)


def _together(
    weight: Tensor, room: Tensor, needed: Tensor, speed: Tensor, tolerance: float
) -> Tensor:
    """Each coordinate moves at its own speed until it meets the box.

    What that gains is concave and piecewise linear in the time, so Newton's method from 0 climbs
    to the exact answer in a few passes, where sorting the coordinates would cost far more.
    """
    rate, missing, allowed = weight * speed, needed, tolerance * needed
    time, moved, spare = torch.zeros_like(needed), torch.zeros_like(room), torch.empty_like(room)
    for _ in range(_MOST_NEWTON_STEPS):
        slope = torch.sub(room, moved, out=spare).sign_().mul_(rate).sum(1, keepdim=True)
        open_ = (missing > allowed) & slope.bool()
        if room.is_cpu and not open_.any():
            break
        time = time.addcdiv(missing, slope).where(open_, time).clamp_max_(1e30)
        free = torch.mul(time, speed, out=moved) if speed is weight else time
        torch.minimum(free, room, out=moved)
        missing = needed - torch.mul(weight, moved, out=spare).sum(1, keepdim=True)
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
