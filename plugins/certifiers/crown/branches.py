"""The subproblems of branch and bound: parts of a sample's region that may hold an evasion."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

from .neuron_bounds import Bounded
from .relaxation import Lines, initial_alpha

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Branches:
    """Each branch bounds the neurons by `low` and `high`, and the output faces by `ceilings`.

    Those three are float64. The rest is float32, and only guides the search.
    """

    low: Tensor
    high: Tensor
    ceilings: Tensor
    alpha_beta: Tensor
    mixture: Tensor
    """A weight on each face. A branch is proved once the weighted faces exceed their ceilings."""
    weights: Tensor
    """The ReLUs' coefficients in the last bound."""
    point: Tensor
    """About the relaxed problem's optimum: a mean, since one bound's minimiser is only a corner."""
    step_scale: Tensor
    """Scales the step size. It decays while a branch that cannot be split is reoptimised."""

    @classmethod
    def roots(cls, known: Bounded, ceilings: Tensor) -> Self:
        low, high = known.low.expand(len(ceilings), -1), known.high.expand(len(ceilings), -1)
        lead = ceilings.isfinite() & (ceilings.isfinite().cumsum(1) == 1)
        alpha_beta = initial_alpha(low, high).float()
        point, step_scale = torch.zeros(len(low), known.network.inputs), torch.ones(len(low), 1)
        return cls(low, high, ceilings, alpha_beta, lead.float(), 0 * alpha_beta, point, step_scale)

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, indices: Tensor | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    def within(self, low: Tensor, high: Tensor) -> Self:
        """Narrows the bounds. A newly stable neuron's β starts where it keeps its old line."""
        was_unstable, pull = (self.low < 0) & (self.high > 0), self.weights.relu()
        alpha_beta = torch.where(
            was_unstable & (high <= 0), pull * self.alpha_beta, self.alpha_beta
        )
        alpha_beta = torch.where(
            was_unstable & (low >= 0), pull * (1 - self.alpha_beta), alpha_beta
        )
        return replace(self, low=low, high=high, alpha_beta=alpha_beta)

    def possible(self) -> Self:
        """The feasible branches, in which no neuron's bounds have crossed."""
        return self[~(self.low > self.high + _ROUNDING * (1 + self.high.abs())).any(1)]

    def settled(self) -> Tensor:
        """[N]: whether every neuron is stable."""
        return ~((self.low < 0) & (self.high > 0)).any(1)

    def split(self) -> Self:
        """Both signs of the neuron whose chord costs the bound most (BaBSR, Bunel et al. 2020)."""
        splits = ~self.settled()
        leaves = replace(self, step_scale=0.8 * self.step_scale)[~splits]
        if not splits.any():
            return leaves
        harm = (1e-9 - self.weights.clamp_max(0)) * Lines.between(self.low, self.high).offset
        parents, chosen = self[splits], harm[splits].argmax(1, keepdim=True)
        on = parents.within(parents.low.scatter(1, chosen, 0), parents.high)
        off = parents.within(parents.low, parents.high.scatter(1, chosen, 0))
        return self.joined(leaves, on, off)
