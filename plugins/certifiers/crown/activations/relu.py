"""The ReLU, whose polygon is its own graph."""

from functools import cached_property

import torch
from torch import Tensor

from .envelope import Envelope, Limits, Plane, Polygon


class Relu:
    def __call__(self, z: Tensor) -> Tensor:
        return z.relu()

    def envelope(self, low: Tensor, high: Tensor) -> Envelope:
        return ReluEnvelope(low, high)


RELU = Relu()


class ReluEnvelope(Envelope):
    """Below its chord, and above a line through 0 of slope α."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__(low, high)
        below, above = (-low).relu(), high.relu()
        # Masks are numbers, because arithmetic is several times faster than `where`.
        self._on = 1 - below.sign()
        self._open = below.sign() * above.sign()
        self._chord = torch.addcdiv(self._on, above * self._open, above + below + self._on)
        self._zero = torch.zeros_like(low)
        self._upper = Plane(self._chord, self._chord * below, self._zero)
        # A stable neuron gets a range that divides safely, and its result is masked.
        self._below, self._above = below + (1 - self._open), above + (1 - self._open)

    @cached_property
    def polygon(self) -> Polygon:
        z = torch.stack([self.low, self._zero.clamp(self.low, self.high), self.high])
        return Polygon(z, *self.at(z))

    @property
    def unstable(self) -> Tensor:
        return self._open > 0

    @property
    def chord(self) -> Tensor:
        return self._chord

    @property
    def initial_alpha(self) -> Tensor:
        return (self.high > -self.low).to(self.low.dtype)

    @property
    def split_point(self) -> Tensor:
        return self._zero

    def harm(self, weight: Tensor) -> Tensor:
        """The lower line costs nothing once α is optimised."""
        return -weight.clamp_max(0) * self._upper.offset

    @property
    def limits(self) -> Limits:
        """Only a stable neuron's sign. With every narrowed end, the multipliers overshoot."""
        low, high = self.low, self.high
        return Limits(low.clamp_max(0), high.relu(), low >= 0, high <= 0, torch.ones_like(low))

    def at(self, z: Tensor) -> tuple[Tensor, Tensor]:
        value = z.relu()
        return value, value

    def planes(self, alpha: Tensor, share: Tensor, anchor: Tensor | None) -> tuple[Plane, Plane]:
        lower = Plane(torch.addcmul(self._on, alpha, self._open), self._zero, self._zero)
        if anchor is None:
            return lower, self._upper
        value = anchor.relu()
        left, right = value / (value + self._below), self._above / (self._above + (value - anchor))
        slope, share = (left + right) / 2, share * self._open
        return lower, Plane(
            self._upper.slope.lerp(slope, share),
            self._upper.offset.lerp(value - slope * anchor, share),
            share * (right - slope),
        )
