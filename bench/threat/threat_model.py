"""A threat model: how far an attacker may go, which inputs exist, and which answers evade."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.labels import Labels
from .ball import Ball


@dataclass(frozen=True)
class _Targeted(Labels):
    """Only one class counts as wrong."""

    target: int = 0

    def errors(self, scores: Tensor, y: Tensor) -> Tensor:
        scores = self.of_main(scores)
        others = torch.arange(len(self.main), device=scores.device) != self.target
        if self.exclusive:
            scores = scores - scores.masked_fill(~others, -torch.inf).amax(1, keepdim=True)
        return scores.masked_fill(others, -torch.inf)


def aimed_at(labels: Labels, target: int) -> Labels:
    return _Targeted(labels.names, labels.main, labels.exclusive, target)


@dataclass(frozen=True, kw_only=True)
class ThreatModel:
    norm: str
    whole: Ball
    """The ball that holds the whole domain."""
    radii: tuple[float, ...]
    labels: Labels
    target: int | None = None
    """A position among the main labels."""
    needs: tuple[str, ...] = ()
    """What a plugin must list in `supports` to work here."""

    def ball(self, eps: float) -> Ball:
        return self.whole.within(min(eps, self.whole.eps))

    @property
    def goal(self) -> Labels:
        """The labels, as they tell what evades."""
        return self.labels if self.target is None else aimed_at(self.labels, self.target)
