"""An L2 ball round 0, cut by a box that need not hold 0 and often clips most of the inputs."""

import torch
from torch import Tensor

from ..regions import Sphere

_FAR = 1e12
"""A squared stride at which the sphere costs a bound a millionth, for a box that lies within it."""


class ClippedSphere(Sphere):
    def _stride(self, a: Tensor, rounds: int) -> Tensor:
        """Exact: the squared length of the clipped point is piecewise linear in the stride²."""
        size = a.abs().amax(1, keepdim=True).clamp_min(1e-20)
        squares = (a / size).square().clamp_min(1 / _FAR)
        nearest = self.centre.clamp(self.low, self.high).abs()
        furthest = (-a.sign() * self._way(a)).maximum(nearest)
        # Each input starts to move at one knee, and stops at another.
        starts, stops = nearest.square() / squares, furthest.square() / squares
        knees, order = torch.cat([starts, stops], 1).sort(1)
        later = torch.cat([-squares, squares], 1).gather(1, order)[:, 1:]
        slopes, steps = later.flip(1).cumsum(1).flip(1).clamp_min(0), knees.diff(dim=1)
        gains = slopes * steps
        left = self.radius**2 - nearest.square().sum()
        short = left - (gains.cumsum(1) - gains)
        taken = (short / slopes.clamp_min(1e-30)).clamp_min(0).minimum(steps)
        stride = knees[:, :1] + taken.sum(1, keepdim=True)
        beyond = (gains.sum(1, keepdim=True) < left) * _FAR * self.radius**2
        return (stride + beyond).clamp_min(1e-24).sqrt() / size
