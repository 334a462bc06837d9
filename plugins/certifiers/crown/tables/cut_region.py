"""A region cut by linear inequalities, which enter its bounds through Lagrange multipliers."""

import math
from functools import cached_property

import torch
from torch import Tensor

from ..regions import Least, Region

_GRID = 12
"""The parts into which a multiplier's interval is cut in each round."""
_ROUNDS_FOR_A_BOUND, _ROUNDS_FOR_A_POINT = 5, 2
_SWEEPS = 2
"""Over several inequalities, whose best multipliers depend on each other."""
_PROJECTIONS = 16


class CutRegion(Region):
    """The part of `whole` where `weights` [cuts, inputs] times the input is at most `limits`."""

    def __init__(self, whole: Region, weights: Tensor, limits: Tensor) -> None:
        super().__init__(whole.centre, whole.radius, whole.low, whole.high)
        self._whole, self._weights, self._limits = whole, weights, limits

    @cached_property
    def single(self) -> "CutRegion":
        return CutRegion(self._whole.single, self._weights.float(), self._limits.float())

    def point(self, a: Tensor) -> Tensor:
        prices, edges = self._prices(a, _ROUNDS_FOR_A_POINT)
        x = self._whole.point(a + prices @ self._weights)
        # That is a corner. The minimum lies where the edges that end there meet the cuts.
        for weights, limit, edge in zip(self._weights, self._limits, edges, strict=True):
            part = ((limit - x @ weights) / (edge @ weights)).nan_to_num(0, 0, 0)
            x = x + part.clamp(-1, 1)[:, None] * edge
        return x.clamp(self.low, self.high)

    def least(self, a: Tensor) -> Least:
        prices, _ = self._prices(a, _ROUNDS_FOR_A_BOUND)  # any that are not negative give a bound
        least = self._whole.least(a + prices @ self._weights)
        return least._replace(value=least.value - prices @ self._limits)

    def ranges(self, rows: Tensor, least: Least, room: Tensor) -> tuple[Tensor, Tensor]:
        return self._whole.ranges(rows, least, room)

    def inside(self, x: Tensor) -> Tensor:
        """Approximate, by alternating projections."""
        ways = self._weights * (self.high - self.low).square()
        ways = ways / (ways * self._weights).sum(1, keepdim=True).clamp_min(1e-300)
        for _ in range(_PROJECTIONS):
            for weights, limit, way in zip(self._weights, self._limits, ways, strict=True):
                x = x - (x @ weights - limit).relu()[:, None] * way
            x = self._whole.inside(x)
        return x

    def _prices(self, a: Tensor, rounds: int) -> tuple[Tensor, list[Tensor]]:
        """The multipliers [N, cuts] by coordinate ascent, and for each cut the edge it crosses."""
        cuts = len(self._limits)
        prices, edges = a.new_zeros(len(a), cuts), [a] * cuts
        for cut in [*range(cuts)] * min(cuts, _SWEEPS):
            prices[:, cut] = 0
            prices[:, cut], edges[cut] = self._price(a + prices @ self._weights, cut, rounds)
        return prices, edges

    def _price(self, a: Tensor, cut: int, rounds: int) -> tuple[Tensor, Tensor]:
        """The least multiplier at which the minimiser keeps to the cut, sought as an angle."""
        weights, rows, widths = self._weights[cut], torch.arange(len(a)), self.high - self.low
        unit = (a.abs() @ widths + 1e-9) / (weights.abs() @ widths).clamp_min(1e-20)
        low, step = a.new_zeros(len(a)), math.atan(1e4)
        for _ in range(rounds):
            step /= _GRID
            angles = low[:, None] + step * torch.arange(_GRID + 1, dtype=a.dtype)
            prices = unit[:, None] * angles.tan()
            priced = a[:, None] + prices[..., None] * weights
            points = self._whole.point(priced.flatten(0, 1)).view_as(priced)
            first = (points @ weights > self._limits[cut]).sum(1).clamp_max(_GRID)
            before = (first - 1).clamp_min(0)
            low = angles[rows, before]
        return prices[rows, first].clamp_min(0), points[rows, before] - points[rows, first]
