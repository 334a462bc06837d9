"""Linear bounds on how far a zonotope's values are from those at a chosen point, the *anchor*.

For all generators ξ of the region, and any row g of coefficients on them,

    |g·(ξ − point)| ≤ sizes(g)·(base − pull·ξ), with the last product taken entry by entry.

A free vector q chooses the point. Near the region's edge, the bound is small near the point.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .regions import Region, Sphere


class Anchor(NamedTuple):
    """Each is [N, generators]."""

    point: Tensor
    pull: Tensor
    base: Tensor


class BoxAnchors:
    """If ξ and q·r are both within ±r, then |ξ − q·r| ≤ r − q·ξ."""

    def __init__(self, radius: Tensor) -> None:
        self.radius = radius
        self.limit = torch.ones_like(radius)
        """The largest size of each entry of q."""

    def of(self, q: Tensor) -> Anchor:
        return Anchor(q * self.radius, q, self.radius)

    def sizes(self, rows: Tensor) -> Tensor:
        return rows.abs()

    def towards(self, direction: Tensor) -> Tensor:
        """The inputs' entries of a q that lies well out in that direction [N, inputs]."""
        return direction.sign()


class BallAnchors(BoxAnchors):
    """The inputs are in an L2 ball, and the residuals in their box.

    For u in the unit ball, any v, and γ² = 1 + |v|², the distance |u − v/γ| is at most γ − v·u.
    That bound is spread evenly over the inputs, each of which has the size |g| in L2.
    """

    def __init__(self, radius: Tensor, ball: Sphere) -> None:
        super().__init__(radius)
        self._centre, self._reach = ball.centre - (ball.low + ball.high) / 2, ball.radius
        self._inputs = len(ball.centre)
        self.limit[: self._inputs] = torch.inf

    def of(self, q: Tensor) -> Anchor:
        on_inputs, rest = q[:, : self._inputs], q[:, self._inputs :]
        v, radius = on_inputs / self._inputs**0.5, self.radius[self._inputs :]
        gamma = (1 + v.square().sum(1, keepdim=True)).sqrt()
        point = torch.addcmul(self._centre, v, self._reach / gamma)
        base = torch.addcmul(gamma * (self._reach / self._inputs), v, self._centre)
        return Anchor(
            torch.cat([point, rest * radius], 1),
            torch.cat([v, rest], 1),
            torch.cat([base, radius.expand_as(rest)], 1),
        )

    def sizes(self, rows: Tensor) -> Tensor:
        found = rows.abs()
        found[:, : self._inputs] = rows[:, : self._inputs].norm(dim=1, keepdim=True)
        return found

    def towards(self, direction: Tensor) -> Tensor:
        return self._inputs**0.5 * torch.nn.functional.normalize(direction)


def anchors_in(region: Region, radius: Tensor) -> BoxAnchors | None:
    """None for a region that fills so little of its box or ball that they would gain nothing."""
    if region.is_box:
        return BoxAnchors(radius)
    return BallAnchors(radius, region) if isinstance(region, Sphere) else None
