"""Rotation and translation (Engstrom et al. 2019). A point is a turn and two shifts."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

import bench


class PoseParams(bench.Params):
    degrees: float = Field(30, ge=0, le=180)
    """The greatest angle, at ε = 1."""
    pixels: float = Field(3, ge=0, allow_inf_nan=False)
    """The greatest shift along each axis, at ε = 1."""


class PoseBall(bench.Ball):
    norm = "pose"

    def length(self, delta: Tensor) -> Tensor:
        return delta.abs().amax(1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def origin_of(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x), 3)

    def box(self, origin: Tensor) -> tuple[float, float]:
        return -1, 1

    def validate(self, x: Tensor) -> None:
        if x.ndim < 3:
            raise bench.BenchError("The norm pose turns images, not vectors. Choose another.")

    def inputs(self, points: Tensor, x: Tensor) -> Tensor:
        low = self.domain.limits(x)[0]  # what comes in from beyond the edge
        image, angle = self.domain.as_image(x - low), (self.params.degrees * points[:, 0]).deg2rad()
        half, shift = x.new_tensor(image.shape[:1:-1]) / 2, self.params.pixels * points[:, 1:, None]
        turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
        # The grid counts in half widths and half heights, not in pixels.
        motion = torch.cat([turn * half, shift], 2) / half[:, None]
        grid = affine_grid(motion, list(image.shape), align_corners=False)
        return low + self.domain.from_image(grid_sample(image, grid, align_corners=False), x)


@bench.hookimpl
def register_norms() -> list[bench.Norm]:
    return [bench.Norm(name="pose", summary="Turn and shift.", ball=PoseBall, params=PoseParams)]
