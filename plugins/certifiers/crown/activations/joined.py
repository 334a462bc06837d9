"""One envelope for neurons that have different activations."""

from functools import cached_property

import torch
from torch import Tensor

from .envelope import Envelope, Limits, Plane, Polygon


class JoinedEnvelope(Envelope):
    def __init__(self, parts: list[Envelope]) -> None:
        self._parts, self._widths = parts, [part.low.shape[1] for part in parts]
        super().__init__(self._joined("low"), self._joined("high"))

    @cached_property
    def polygon(self) -> Polygon:
        polygons = [part.polygon for part in self._parts]
        corners = torch.arange(max(len(polygon.z) for polygon in polygons))
        # A polygon with fewer corners repeats its last.
        return Polygon(
            *(
                torch.cat([one[corners.clamp_max(len(one) - 1)] for one in field], 2)
                for field in zip(*polygons, strict=True)
            )
        )

    @property
    def unstable(self) -> Tensor:
        return self._joined("unstable")

    @property
    def chord(self) -> Tensor:
        return self._joined("chord")

    @property
    def initial_alpha(self) -> Tensor:
        return self._joined("initial_alpha")

    @property
    def split_point(self) -> Tensor:
        return self._joined("split_point")

    def harm(self, weight: Tensor) -> Tensor:
        pairs = zip(self._parts, self._split(weight), strict=True)
        return torch.cat([part.harm(own) for part, own in pairs], 1)

    @property
    def limits(self) -> Limits:
        fields = zip(*(part.limits for part in self._parts), strict=True)
        return Limits(*(torch.cat(field, 1) for field in fields))

    def at(self, z: Tensor) -> tuple[Tensor, Tensor]:
        found = (part.at(own) for part, own in zip(self._parts, self._split(z), strict=True))
        below, above = (torch.cat(side, 1) for side in zip(*found, strict=True))
        return below, above

    def planes(self, alpha: Tensor, share: Tensor, anchor: Tensor | None) -> tuple[Plane, Plane]:
        alphas = zip(self._parts, self._split(alpha), strict=True)
        if anchor is None:
            found = [part.planes(own, share, None) for part, own in alphas]
        else:
            cuts = zip(alphas, self._split(share), self._split(anchor), strict=True)
            found = [part.planes(own, its_share, at) for (part, own), its_share, at in cuts]
        lower, upper = (self._joined_planes(side, len(alpha)) for side in zip(*found, strict=True))
        return lower, upper

    def _joined(self, name: str) -> Tensor:
        return torch.cat([getattr(part, name) for part in self._parts], 1)

    def _split(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split(self._widths, 1)

    @staticmethod
    def _joined_planes(planes: tuple[Plane, ...], rows: int) -> Plane:
        fields = zip(*planes, strict=True)
        return Plane(*(torch.cat([one.expand(rows, -1) for one in field], 1) for field in fields))
