"""Encloses an activation over each neuron's range, first in a polygon and then between planes."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Plane(NamedTuple):
    """slope·z + offset + kink·|z − anchor|. Without an anchor it is a line, and the kink is 0."""

    slope: Tensor
    offset: Tensor
    kink: Tensor


class Band(NamedTuple):
    """The activation is within `spread` of slope·z + lift."""

    slope: Tensor
    lift: Tensor
    spread: Tensor


class Limits(NamedTuple):
    """A range that holds each z, and whether each end is worth a Lagrange multiplier."""

    low: Tensor
    high: Tensor
    holds_low: Tensor
    holds_high: Tensor
    steepness: Tensor
    """The size of the neuron's slopes, which multipliers have to match."""


class Polygon(NamedTuple):
    """Each field is [corners, N, neurons]. Between the corners, the outline is straight."""

    z: Tensor
    below: Tensor
    above: Tensor


class Envelope(ABC):
    """For z from `low` to `high`, each [N, neurons].

    A proof rests on `least` alone, which holds for any slope. `planes` only suggests good ones.
    """

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self.low, self.high = low, high

    @property
    @abstractmethod
    def polygon(self) -> Polygon: ...

    @property
    @abstractmethod
    def unstable(self) -> Tensor:
        """Where the activation is not a straight line."""

    @property
    @abstractmethod
    def chord(self) -> Tensor:
        """The slope from one end to the other."""

    @property
    @abstractmethod
    def initial_alpha(self) -> Tensor: ...

    @property
    @abstractmethod
    def split_point(self) -> Tensor: ...

    @property
    @abstractmethod
    def limits(self) -> Limits: ...

    @abstractmethod
    def at(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The polygon's lower and upper outline at a z within the range."""

    @abstractmethod
    def planes(self, alpha: Tensor, share: Tensor, anchor: Tensor | None) -> tuple[Plane, Plane]:
        """A lower and an upper bound, differentiable in the arguments.

        `alpha` in [0, 1] chooses a line. `share` in [0, 1] blends it with the two lines that meet
        on the activation at `anchor`.
        """

    def least(
        self,
        weight: Tensor,
        slope: Tensor,
        kink: Tensor | None = None,
        anchor: Tensor | None = None,
    ) -> Tensor:
        """The least of weight·activation(z) − slope·z + kink·|z − anchor| over each range."""
        positive, negative = weight.relu(), weight.clamp_max(0)

        def value(z: Tensor, below: Tensor, above: Tensor) -> Tensor:
            found = positive * below + negative * above - slope * z
            return found if kink is None or anchor is None else found + kink * (z - anchor).abs()

        lowest = value(*self.polygon).amin(0)
        if anchor is None:
            return lowest
        nearest = anchor.clamp(self.low, self.high)
        return lowest.minimum(value(nearest, *self.at(nearest)))

    def harm(self, weight: Tensor) -> Tensor:
        """By how much each neuron's line can lower a bound (BaBSR, Bunel et al. 2020)."""
        z, below, above = self.polygon
        lower, upper = self.lines
        concave = (torch.addcmul(upper.offset, upper.slope, z) - above).amax(0)
        convex = (below - torch.addcmul(lower.offset, lower.slope, z)).amax(0)
        return weight.relu() * convex - weight.clamp_max(0) * concave

    @cached_property
    def image(self) -> tuple[Tensor, Tensor]:
        return self.polygon.below.amin(0), self.polygon.above.amax(0)

    @cached_property
    def band(self) -> Band:
        below, above = self._offsets(self.chord, self.chord)
        return Band(self.chord, (below + above) / 2, (above - below) / 2)

    @cached_property
    def lines(self) -> tuple[Plane, Plane]:
        """CROWN's lower and upper line (Zhang et al. 2018)."""
        lower, upper = self.planes(self.initial_alpha, self.initial_alpha, None)
        below, above = self._offsets(lower.slope, upper.slope)
        return lower._replace(offset=below), upper._replace(offset=above)

    def _offsets(self, lower_slope: Tensor, upper_slope: Tensor) -> tuple[Tensor, Tensor]:
        z, below, above = self.polygon
        return (below - lower_slope * z).amin(0), (above - upper_slope * z).amax(0)


class Activation(Protocol):
    def __call__(self, z: Tensor) -> Tensor: ...

    def envelope(self, low: Tensor, high: Tensor) -> Envelope: ...
