"""Rotation and translation (Engstrom et al. 2019)."""

from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

import bench

from .images import require_images


class PoseParams(bench.Params):
    degrees: float = Field(default=30, ge=0, le=180)
    """The greatest angle, at ε = 1."""
    pixels: float = Field(default=3, ge=0, allow_inf_nan=False)
    """The greatest shift along each axis, at ε = 1."""

    @model_validator(mode="after")
    def _moves(self) -> Self:
        if not (self.degrees or self.pixels):
            raise ValueError("degrees and pixels are both 0, so nothing could move")
        return self


class PoseBall(bench.Ball):
    """A point is an angle, a shift in x and one in y, each as a share of its greatest."""

    norm = "pose"
    usual_eps = (1.0,)

    @property
    def _limits(self) -> PoseParams:
        return self.params or PoseParams()

    def length(self, delta: Tensor) -> Tensor:
        return delta.abs().amax(1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def origin_of(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x), 3)

    def box(self, origin: Tensor) -> tuple[Tensor, Tensor]:
        """Flat along an axis that moves nothing, so that no search spends queries there."""
        turns, shifts = self._limits.degrees > 0, self._limits.pixels > 0
        high = origin.new_tensor([turns, shifts, shifts])
        return -high, high

    def diameter(self, origin: Tensor) -> float:
        return 1.0

    def validate(self, x: Tensor) -> None:
        require_images(self, x)
        if self.eps > 1:
            raise bench.BenchError(
                f"In pose, ε is a share from 0 to 1, and 1 is {self.in_plain_units(1)}. For other "
                "limits, give --eps 1 --set pose.degrees=… --set pose.pixels=…."
            )

    def in_plain_units(self, eps: float) -> str:
        limits = {"° of rotation": self._limits.degrees, " px of shift": self._limits.pixels}
        parts = [f"{eps * limit:.4g}{unit}" for unit, limit in limits.items() if limit]
        return f"up to {' and '.join(parts)}"

    def inputs(self, points: Tensor, x: Tensor) -> Tensor:
        low = self.domain.limits(x)[0]  # what comes in from beyond the edge
        image = self.domain.as_image(x - low)
        angle = (self._limits.degrees * points[:, 0]).deg2rad()
        shift = self._limits.pixels * points[:, 1:, None]
        turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
        # The grid counts in half widths and half heights, not in pixels.
        half = x.new_tensor(image.shape[:1:-1]) / 2
        motion = torch.cat([turn * half, shift], 2) / half[:, None]
        grid = affine_grid(motion, list(image.shape), align_corners=False)
        moved = low + self.domain.from_image(grid_sample(image, grid, align_corners=False), x)
        # Interpolation rounds, but without a move the model must get the user's own values.
        unmoved = (points == 0).all(1).view(-1, *[1] * (x.ndim - 1))
        return torch.where(unmoved, x + (moved - moved.detach()), moved)
