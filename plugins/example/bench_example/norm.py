"""A change of lighting. A point is no input, but two numbers: a contrast and a brightness."""

from pydantic import Field
from torch import Tensor

import bench


class LightingParams(bench.Params):
    contrast: float = Field(0.5, gt=0, le=1)
    """By what share the contrast may rise or fall, at ε = 1."""
    brightness: float = Field(0.3, gt=0, le=1)
    """What may be added or taken away at ε = 1, as a share of the range."""


class LightingBall(bench.Ball):
    norm = "lighting"

    def length(self, delta: Tensor) -> Tensor:
        return delta.abs().amax(1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def origin_of(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x), 2)

    def box(self, origin: Tensor) -> tuple[float, float]:
        return -1, 1

    def inputs(self, points: Tensor, x: Tensor) -> Tensor:
        (low, high), params = self.domain.limits(x), self.params
        contrast, brightness = points.T.reshape(2, len(x), *[1] * (x.ndim - 1))
        stretched = x + contrast * params.contrast * (x - (low + high) / 2)
        return self.domain.clip(stretched + brightness * params.brightness * (high - low))

    def in_plain_units(self, eps: float) -> str:
        contrast, brightness = eps * self.params.contrast, eps * self.params.brightness
        return f"up to {contrast:.0%} in contrast and {brightness:.0%} in brightness"


@bench.hookimpl
def register_norms() -> list[bench.Norm]:
    summary = "Contrast and brightness."
    return [bench.Norm(name="lighting", summary=summary, ball=LightingBall, params=LightingParams)]
