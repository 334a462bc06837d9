"""A threat model: how far an attacker may go, which inputs exist, and which answers evade."""

from dataclasses import dataclass

from ..data.labels import Labels
from .ball import Ball
from .criterion import Criterion
from .finite_ball import FiniteBall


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
    answer_within: float | None = None
    """The share of ε within which a rejection is a failure too."""

    @property
    def exhaustive(self) -> bool:
        """Whether the judge tries every input of a finite ball, in the place of the attacks."""
        return isinstance(self.whole, FiniteBall)

    def ball(self, eps: float) -> Ball:
        return self.whole.within(min(eps, self.whole.eps))

    @property
    def criterion(self) -> Criterion:
        return Criterion.of(self.labels, self.target)
