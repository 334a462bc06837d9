"""Parts of one sample's region in which an evasion may yet lie."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

from .neuron_bounds import Bounded
from .relaxation import Lines, first_dials

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Branches:
    """Each is the inputs whose neurons are from `low` to `high`, and faces under `ceilings`.

    Those three are float64. The rest is float32, and only guides the search.
    """

    low: Tensor
    high: Tensor
    ceilings: Tensor
    dials: Tensor
    mixture: Tensor
    """A weight on each face. A branch is closed once their sum is above that of the ceilings."""
    weights: Tensor
    """The ReLUs' coefficients in the last bound."""
    point: Tensor
    """About where the relaxed problem has its optimum. A single bound's least is a mere corner."""
    pace: Tensor
    """Shortens the steps of a branch that cannot be split, and is only optimised again."""

    @classmethod
    def roots(cls, known: Bounded, ceilings: Tensor) -> Self:
        low, high = known.low.expand(len(ceilings), -1), known.high.expand(len(ceilings), -1)
        lead = ceilings.isfinite() & (ceilings.isfinite().cumsum(1) == 1)
        dials = first_dials(low, high).float()
        point, pace = torch.zeros(len(low), known.network.inputs), torch.ones(len(low), 1)
        return cls(low, high, ceilings, dials, lead.float(), 0 * dials, point, pace)

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def within(self, low: Tensor, high: Tensor) -> Self:
        """With narrower bounds. A new sign's multiplier starts where it keeps the old line."""
        was_open, pull = (self.low < 0) & (self.high > 0), self.weights.relu()
        dials = torch.where(was_open & (high <= 0), pull * self.dials, self.dials)
        dials = torch.where(was_open & (low >= 0), pull * (1 - self.dials), dials)
        return replace(self, low=low, high=high, dials=dials)

    def possible(self) -> Self:
        """Those in which no neuron's bounds have crossed."""
        return self[~(self.low > self.high + _ROUNDING * (1 + self.high.abs())).any(1)]

    def settled(self) -> Tensor:
        """[N]: whether the sign of every neuron is known."""
        return ~((self.low < 0) & (self.high > 0)).any(1)

    def split(self) -> Self:
        """Both signs of the neuron whose chord costs the bound most (BaBSR, Bunel et al. 2020)."""
        splits = ~self.settled()
        leaves = replace(self, pace=0.8 * self.pace)[~splits]
        if not splits.any():
            return leaves
        harm = (1e-9 - self.weights.clamp_max(0)) * Lines.between(self.low, self.high).offset
        parents, chosen = self[splits], harm[splits].argmax(1, keepdim=True)
        on = parents.within(parents.low.scatter(1, chosen, 0), parents.high)
        off = parents.within(parents.low, parents.high.scatter(1, chosen, 0))
        return self.joined(leaves, on, off)
