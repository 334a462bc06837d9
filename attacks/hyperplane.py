"""The shortest step to a hyperplane that stays within [0, 1]."""

import torch
from torch import Tensor

_MOST_NEWTON_STEPS = 16
_TOLERANCE = 1e-5


def step_to_hyperplane(x: Tensor, normal: Tensor, gap: Tensor, norm: str) -> Tensor:
    """The least δ [B, n] with ⟨normal, δ⟩ = gap [B]; the nearest corner if the box allows none.

    Each coordinate moves at its own speed until it meets the box: 1 in L∞, |normal| in L2. What
    that gains is concave and piecewise linear in the time, so Newton's method from 0 climbs to
    the exact answer in a few passes, where sorting the coordinates would cost far more.
    """
    weight = normal.abs()
    scale = weight.amax(1, keepdim=True).clamp_min(1e-37)
    weight, needed = weight / scale, gap.abs()[:, None] / scale
    direction = normal.sign() * gap.sign()[:, None]
    room = torch.addcmul(direction.clamp_min(0), direction, x, value=-1)
    speed = weight if norm == "l2" else torch.ones_like(scale)
    rate = weight * speed
    time, moved = torch.zeros_like(needed), torch.zeros_like(x)
    for _ in range(_MOST_NEWTON_STEPS):
        missing = needed - (weight * moved).sum(1, keepdim=True)
        slope = (room - moved).sign_().mul_(rate).sum(1, keepdim=True)
        open_ = (missing > _TOLERANCE * needed) & (slope > 0)
        if x.is_cpu and not open_.any():
            break
        time = torch.where(open_, time + missing / slope, time).clamp_max(1e30)
        moved = torch.minimum(time * speed, room)
    return moved.mul_(direction)
