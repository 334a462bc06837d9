"""What the host hands to a certifier, and what it gets back. These may gain fields."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ..data.labels import Labels
from .ball import Ball
from .problem import Budget


@dataclass(frozen=True, kw_only=True)
class Claim:
    """That every input of the domain within `reach` of each sample is right or rejected."""

    x: Tensor
    """[B, ...]: samples that are correct when clean, and that no attack has evaded."""
    y: Tensor
    labels: Labels
    ball: Ball
    model: nn.Module
    """The judged view, from inputs to scores or to an `Output`. Never change it."""
    margin: nn.Module | None
    """A `Rejector`'s module from those scores to margins. Never change it."""
    budget: Budget
    params: Any

    @property
    def reach(self) -> Tensor:
        """[B], in float64: each sample's radius, with the judge's slack. On the CPU for MPS."""
        device = "cpu" if self.x.is_mps else self.x.device
        reach = self.ball.reach
        reach = reach.to(device) if isinstance(reach, Tensor) else reach
        return self.x.new_zeros(len(self.x), device=device).double() + reach


@dataclass(frozen=True)
class Certificates:
    certified: Tensor
    """[B]: true only where the claim holds beyond doubt."""
    proposals: Tensor | None = None
    """Like `x`: an input in the ball that may evade, or else the clean one. The judge decides."""
