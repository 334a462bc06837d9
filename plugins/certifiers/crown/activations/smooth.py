"""The envelope of any continuous activation whose inflection points are known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .envelope import Envelope, Limits, Plane, Polygon

_SEGMENTS = 12
_SCALE = 2.0
"""Activations bend within a few units of 0, so that is where the corners are close together."""
_LEAST_REACH = 1e-4
"""Each range is widened by this share of its size, so that no segment has the length 0."""
_STRAIGHT = 4.0
"""A neuron counts as linear once its band is within this many times its rounding."""
_EDGE = 0.02
"""An anchor keeps this share of the range from its ends, so that it has corners on both sides."""
_BESIDE = 1e-9
"""The slope is taken on both sides of an inflection, which may be a kink."""
_ROUNDING = 1e-6
"""Sixteen units of float32. Runtimes approximate these functions to within about four."""


@dataclass(frozen=True, eq=False)
class Curve:
    """An elementwise function that is convex or concave between its `inflections`."""

    function: Callable[[Tensor], Tensor]
    inflections: tuple[float, ...]
    saturates: bool

    def __call__(self, z: Tensor) -> Tensor:
        return self.function(z)

    def envelope(self, low: Tensor, high: Tensor) -> Envelope:
        return SmoothEnvelope(self, low, high)

    def rounding(self, z_size: Tensor, size: Tensor) -> Tensor:
        """How far off float32 may be, where z and the value are of at most those sizes."""
        return _ROUNDING * (1 + size + (0 if self.saturates else z_size))

    def with_slopes(self, z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            values = self.function(z)
            return values.detach(), torch.autograd.grad(values.sum(), z)[0]

    def chords(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The values at `z` [corners, ...], and how far it may stray from each chord between."""
        values, slopes = self.with_slopes(z)
        # The slope is monotone between inflections, so its extremes are at those or at the corners.
        least, most = torch.minimum(slopes[1:], slopes[:-1]), torch.maximum(slopes[1:], slopes[:-1])
        for point in self.inflections:
            beside = self.with_slopes(z.new_tensor([point - _BESIDE, point + _BESIDE]))[1]
            within = (z[:-1] <= point) & (point <= z[1:])
            least = torch.where(within, least.minimum(beside.min()), least)
            most = torch.where(within, most.maximum(beside.max()), most)
        run, rise = z.diff(dim=0), values.diff(dim=0)
        deviation = ((most - least) * run / 4).minimum(rise - least * run)
        return values, deviation.minimum(most * run - rise)


class SmoothEnvelope(Envelope):
    def __init__(self, curve: Curve, low: Tensor, high: Tensor) -> None:
        super().__init__(low, high)
        low, high = low.double(), high.double()
        size = torch.maximum(low.abs(), high.abs())
        reach = _LEAST_REACH * (1 + size)
        z = _corners(low - reach, high + reach)
        values, deviation = curve.chords(z)
        self._rounding = curve.rounding(size, values.abs().amax(0))
        # A corner moves as far as either of its segments needs.
        padded = torch.nn.functional.pad(deviation.relu(), (0, 0, 0, 0, 1, 1))
        away = torch.maximum(padded[1:], padded[:-1]) + self._rounding
        self._polygon = Polygon(*(one.to(self.low) for one in (z, values - away, values + away)))
        self._chord = ((values[-1] - values[0]) / (z[-1] - z[0])).to(self.low)

    @property
    def polygon(self) -> Polygon:
        return self._polygon

    @property
    def unstable(self) -> Tensor:
        narrow = self.high - self.low < _LEAST_REACH * (1 + self.high.abs())
        return (self.band.spread > _STRAIGHT * self._rounding) & ~narrow

    @property
    def chord(self) -> Tensor:
        return self._chord

    @property
    def initial_alpha(self) -> Tensor:
        return torch.full_like(self.low, 0.5)

    @property
    def split_point(self) -> Tensor:
        return halfway(self.low, self.high, _SCALE)

    @property
    def limits(self) -> Limits:
        both = torch.ones_like(self.low, dtype=torch.bool)
        (least, most), z = self.image, self.polygon.z
        return Limits(self.low, self.high, both, both, (most - least) / (z[-1] - z[0]))

    def at(self, z: Tensor) -> tuple[Tensor, Tensor]:
        corners, below, above = (one.expand(-1, *z.shape) for one in self.polygon)
        first = (corners[1:-1] <= z).sum(0, keepdim=True)
        ends = torch.cat([first, first + 1])
        start, end = corners.gather(0, ends)
        share = (z - start) / (end - start)
        below, above = below.gather(0, ends), above.gather(0, ends)
        return below[0].lerp(below[1], share), above[0].lerp(above[1], share)

    def planes(self, alpha: Tensor, share: Tensor, anchor: Tensor | None) -> tuple[Plane, Plane]:
        sides = [self._line(side, alpha) for side in (0, 1)]
        if anchor is not None:
            z = self.polygon.z
            anchor = anchor.clamp(z[0].lerp(z[-1], _EDGE), z[-1].lerp(z[0], _EDGE))
            below, above = self.at(anchor)
            for side, value in enumerate((below, -above)):
                pairs = zip(sides[side], self._cone(side, anchor, value), strict=True)
                sides[side] = Plane(*(torch.lerp(line, cone, share) for line, cone in pairs))
        return sides[0], Plane(*(-one for one in sides[1]))

    @cached_property
    def _outlines(self) -> tuple[Tensor, Tensor]:
        """An upper bound is a lower one on the negative, so both sides are found alike."""
        return self.polygon.below, -self.polygon.above

    @cached_property
    def _hull_slopes(self) -> list[tuple[Tensor, Tensor]]:
        """Of each outline's convex hull, at its two ends. No line outside them is of use."""
        z = self.polygon.z
        return [
            (
                ((outline[1:] - outline[0]) / (z[1:] - z[0])).amin(0),
                ((outline[-1] - outline[:-1]) / (z[-1] - z[:-1])).amax(0),
            )
            for outline in self._outlines
        ]

    def _line(self, side: int, alpha: Tensor) -> Plane:
        slope = torch.lerp(*self._hull_slopes[side], alpha)
        offsets = torch.addcmul(self._outlines[side], slope.detach(), self.polygon.z, value=-1)
        z, value = self._corner(side, offsets.min(0, keepdim=True).indices)
        return Plane(slope, value - slope * z, torch.zeros_like(slope))

    def _cone(self, side: int, anchor: Tensor, value: Tensor) -> Plane:
        """From the outline at the anchor, the tangent to the left and the one to the right."""
        with torch.no_grad():
            run = self.polygon.z - anchor
            slopes = (self._outlines[side] - value) / run
            # The slope to a corner that is almost at the anchor would be rounding alone.
            near = _EDGE / 2 * (self.polygon.z[-1] - self.polygon.z[0])
            touched = (
                slopes.masked_fill(run > -near, -torch.inf).max(0, keepdim=True).indices,
                slopes.masked_fill(run < near, torch.inf).min(0, keepdim=True).indices,
            )
        corners = (self._corner(side, corner) for corner in touched)
        left, right = ((height - value) / (z - anchor) for z, height in corners)
        slope = (left + right) / 2
        return Plane(slope, value - slope * anchor, (right - slope).clamp_max(0))

    def _corner(self, side: int, index: Tensor) -> tuple[Tensor, Tensor]:
        z, outline = (
            one.expand(-1, *index.shape[1:]) for one in (self.polygon.z, self._outlines[side])
        )
        return z.gather(0, index)[0], outline.gather(0, index)[0]


def halfway(low: Tensor, high: Tensor, scale: float) -> Tensor:
    """A finite number between them, also where they are infinite. Wide ranges are cut near 0."""
    middle = scale * (((low / scale).atan() + (high / scale).atan()) / 2).tan()
    return middle.clamp(low, high)


def _corners(low: Tensor, high: Tensor) -> Tensor:
    shares = torch.linspace(0, 1, _SEGMENTS + 1, dtype=low.dtype)[1:-1, None, None]
    inner = _SCALE * torch.lerp((low / _SCALE).atan(), (high / _SCALE).atan(), shares).tan()
    # Far from 0 the angles lose digits, so a little of an even spacing keeps the corners in order.
    inner = inner.clamp(low, high).cummax(0).values.lerp(torch.lerp(low, high, shares), 1e-3)
    return torch.cat([low[None], inner, high[None]])
