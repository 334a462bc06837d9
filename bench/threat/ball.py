"""The inputs that an attacker may use: within ε of the original, and within [0, 1]."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from .randomness import Randomness

# Room for float32 rounding, and no more.
_RELATIVE_SLACK = 1e-5
_ABSOLUTE_SLACK = 1e-6


def reach_of(eps: float) -> float:
    return eps * (1 + _RELATIVE_SLACK) + _ABSOLUTE_SLACK


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """`values` [B] shaped to broadcast against `like` [B, ...]."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


@dataclass(frozen=True)
class Ball(ABC):
    """A norm and a radius. Every tensor is a batch [B, ...]."""

    eps: float
    norm: ClassVar[str]

    @staticmethod
    def of(norm: str, eps: float) -> "Ball":
        """The ball of the norm "l2" or "linf"."""
        return {"l2": _L2Ball, "linf": _LinfBall}[norm](eps)

    @property
    def reach(self) -> float:
        """ε with the judge's slack."""
        return reach_of(self.eps)

    @abstractmethod
    def length(self, delta: Tensor) -> Tensor:
        """[B]: the norm of each sample."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of length 1 that gains most along `gradient`; 0 where that is 0."""

    @abstractmethod
    def project(self, x: Tensor, origin: Tensor) -> Tensor:
        """`x` drawn into the ball round `origin`, then clipped to [0, 1]."""

    @abstractmethod
    def random_start(self, origin: Tensor, random: Randomness) -> Tensor:
        """A random point as far out as the ball reaches, clipped to [0, 1]."""

    def contains(self, x: Tensor, origin: Tensor) -> Tensor:
        """[B]: whether each input is within the radius and the input bounds."""
        flat = x.flatten(1)
        near = self.length(x - origin) <= self.reach
        return near & (flat.amin(1) >= -_ABSOLUTE_SLACK) & (flat.amax(1) <= 1 + _ABSOLUTE_SLACK)


class _L2Ball(Ball):
    norm = "l2"

    def length(self, delta: Tensor) -> Tensor:
        # Not vector_norm, whose running sum drifts past the slack on photos.
        return delta.flatten(1).square().sum(1).sqrt()

    def steepest(self, gradient: Tensor) -> Tensor:
        # Scaled first: the square of a saturated model's gradient underflows.
        largest = gradient.flatten(1).abs().amax(1).clamp_min(1e-37)
        scaled = gradient / per_sample(largest, gradient)
        return scaled.div_(per_sample(self.length(scaled).clamp_min(1e-12), scaled))

    def project(self, x: Tensor, origin: Tensor) -> Tensor:
        delta = x - origin
        shrink = (self.eps / self.length(delta).clamp_min(1e-20)).clamp(max=1)
        return torch.addcmul(origin, delta, per_sample(shrink, delta)).clamp(0, 1)

    def random_start(self, origin: Tensor, random: Randomness) -> Tensor:
        direction = self.steepest(random.normal(*origin.shape[1:]))
        return (origin + self.eps * direction).clamp(0, 1)


class _LinfBall(Ball):
    norm = "linf"

    def length(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().amax(1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, x: Tensor, origin: Tensor) -> Tensor:
        return ((x - origin).clamp(-self.eps, self.eps) + origin).clamp(0, 1)

    def random_start(self, origin: Tensor, random: Randomness) -> Tensor:
        noise = 2 * random.uniform(*origin.shape[1:]) - 1
        return (origin + self.eps * noise / per_sample(self.length(noise), noise)).clamp(0, 1)


def ball_of(norm: str, eps: float, input_size: int) -> Ball:
    """A radius past the diagonal of [0, 1]ⁿ allows nothing more, and is cut to it."""
    return Ball.of(norm, min(eps, math.sqrt(input_size) if norm == "l2" else 1.0))
