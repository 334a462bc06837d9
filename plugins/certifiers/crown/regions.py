"""The input region, a ball cut by a box, and the minima of linear functions on it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

import bench

# These two guess a Lagrange multiplier. A poor guess gives a wider range, never a false one.
_PRICE = 0.7
_CLIPPED_SHARE = 0.15
_NEAR_A_LEVEL = 0.02
"""A level that is this share of a step beyond the radius is covered, for the judge's rounding."""


class Least(NamedTuple):
    """For each x of the region, a·x ≥ value + slope·(x − point) + curvature·|x − point|² / 2.

    The last two terms are never negative there.
    """

    value: Tensor
    point: Tensor
    slope: Tensor
    curvature: Tensor


class Region(ABC):
    """Within `radius` of `centre`, and from `low` to `high`, between which the centre lies."""

    is_box = False

    def __init__(self, centre: Tensor, radius: float, low: Tensor, high: Tensor) -> None:
        self.centre, self.radius, self.low, self.high = centre, radius, low, high

    @cached_property
    def single(self) -> "Region":
        """A float32 copy."""
        return type(self)(self.centre.float(), self.radius, self.low.float(), self.high.float())

    @abstractmethod
    def point(self, a: Tensor) -> Tensor:
        """An approximate minimiser of each linear function `a` [N, inputs]."""

    def inside(self, x: Tensor) -> Tensor:
        """Moves points [N, inputs] from `point` or `least` into the region."""
        return x

    def least(self, a: Tensor) -> Least:
        """For a region whose `point` is exact. Any other must override this."""
        point = self.point(a)
        return Least((a * point).sum(1), point, a, a.new_zeros(len(a)))

    def ranges(self, rows: Tensor, least: Least, room: Tensor) -> tuple[Tensor, Tensor]:
        """How far `rows` [N or 1, K, inputs] can fall and rise from their values at `least.point`.

        Each is [N, K], and holds for the inputs where a·x is at most `least.value` + `room`.
        """
        return rows.new_tensor(torch.inf), rows.new_tensor(torch.inf)

    def _way(self, a: Tensor) -> Tensor:
        """The step from the centre to the corner of the box that minimises each function."""
        return torch.lerp(self.high, self.low, a.sign().relu_()).sub_(self.centre)


class Cube(Region):
    is_box = True

    def point(self, a: Tensor) -> Tensor:
        return torch.lerp(self.high, self.low, a.sign().relu_())

    def ranges(self, rows: Tensor, least: Least, room: Tensor) -> tuple[Tensor, Tensor]:
        # A knapsack: each input may go some way to its other end, for a gain and at a cost.
        # Any price ≥ 0 on the cost gives a bound.
        way = self.low + self.high - 2 * least.point
        gains, costs = rows * way[:, None], (least.slope * way)[:, None]
        share = (room / costs.sum((1, 2)).clamp_min(1e-30)).clamp(1e-6, 1)
        net, whole = gains.sum(2), gains.abs().sum(2)
        found = []
        for sign in (-1, 1):
            free = (whole + sign * net) / 2
            price = free * (_PRICE * (1 - share) * share.sqrt() / room)[:, None]
            beyond = torch.addcmul(gains, price[..., None], costs, value=-sign)
            beyond = (beyond.clamp_min_(0) if sign > 0 else beyond.clamp_max_(0)).sum(2)
            found.append(torch.minimum(free, price * room[:, None] + sign * beyond))
        return found[0], found[1]


class Sphere(Region):
    def point(self, a: Tensor) -> Tensor:
        return torch.addcmul(self.centre, a, self._stride(a, 1), value=-1).clamp_(
            self.low, self.high
        )

    def least(self, a: Tensor) -> Least:
        # The Lagrangian, whose multiplier on the ball is 1 / stride. Any stride gives a bound.
        stride = self._stride(a, 3)
        point = torch.addcmul(self.centre, a, stride, value=-1).clamp_(self.low, self.high)
        moved, curvature = point - self.centre, 1 / stride[:, 0]
        value = (a * point).sum(1) + curvature * (moved.square().sum(1) - self.radius**2) / 2
        return Least(value, point, torch.addcdiv(a, moved, stride), curvature)

    def ranges(self, rows: Tensor, least: Least, room: Tensor) -> tuple[Tensor, Tensor]:
        # Those inputs lie in a smaller ball round the point. As in `least`, any stride gives a
        # bound. This one about reaches that ball's surface.
        half_square = (room / least.curvature)[:, None]
        free = (least.point > self.low) & (least.point < self.high)
        free = free.to(rows.dtype).clamp_min(_CLIPPED_SHARE)
        stride = (
            2 * half_square / (rows.square() @ free[..., None])[..., 0].clamp_min(1e-20)
        ).sqrt()
        held, point = -(least.slope / least.curvature[:, None])[:, None], least.point[:, None]
        found = []
        for sign in (-1, 1):
            wanted = torch.addcmul(held, rows, stride[..., None], value=sign)
            moved = wanted.clamp(self.low - point, self.high - point)
            found.append((wanted.sub_(moved, alpha=0.5).mul_(moved).sum(2) + half_square) / stride)
        return found[0], found[1]

    def inside(self, x: Tensor) -> Tensor:
        length = (x - self.centre).norm(dim=1, keepdim=True)
        return torch.lerp(self.centre, x, (self.radius / length).clamp_max(1))

    def _stride(self, a: Tensor, rounds: int) -> Tensor:
        """[N, 1]: the t at which centre − t·a, clipped to the box, is about on the sphere."""
        limit = self._way(a).square_()
        squares = a.square()
        whole = squares.sum(1, keepdim=True).clamp_min_(1e-20)
        stride = self.radius**2 / whole
        for _ in range(rounds):
            clipped = torch.addcmul(-limit, squares, stride).sign_().relu_()
            left = self.radius**2 - (limit * clipped).sum(1, keepdim=True)
            free = whole - (squares * clipped).sum(1, keepdim=True)
            stride = torch.maximum(stride, left / torch.maximum(free, 1e-6 * whole))
        return stride.sqrt()


class Diamond(Region):
    def point(self, a: Tensor) -> Tensor:
        """Exact: the inputs with the largest coefficients go all the way, until ε is used up."""
        way, order = self._way(a), a.abs().argsort(dim=1, descending=True)
        most = way.abs().gather(1, order)
        moved = (self.radius - most.cumsum(1) + most).clamp_min_(0).minimum(most)
        return torch.addcmul(self.centre, way.sign(), moved.scatter(1, order, moved))


_REGIONS: dict[str, type[Region]] = {"l1": Diamond, "l2": Sphere, "linf": Cube}


def regions_of(claim: bench.Claim) -> Iterator[Region]:
    """For each sample, in float64: a region that holds every input that the judge would allow."""
    x, ball = claim.x.cpu(), claim.ball
    centre, reach = x.double(), claim.reach.cpu().reshape(-1, *[1] * (x.ndim - 1))
    # In all three norms, no one value can move further than the radius.
    low, high = centre - reach, centre + reach
    if ball.domain.levels:
        half = (0.5 - _NEAR_A_LEVEL) * ball.domain.width(centre) / (ball.domain.levels - 1)
        low, high = (ball.domain.nearest(end).to(x).double() for end in (low + half, high - half))
    # The limits as the judge has them, which is in float32.
    floor, top = ((torch.zeros_like(x) + limit).double() for limit in ball.box(x))
    low, high = low.maximum(floor).minimum(centre), high.minimum(top).maximum(centre)
    for one, radius, *box in zip(
        centre.flatten(1), reach.flatten().tolist(), low.flatten(1), high.flatten(1), strict=True
    ):
        yield _REGIONS[ball.norm](one, radius, *box)
