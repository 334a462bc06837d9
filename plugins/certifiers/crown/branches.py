"""The subproblems of branch and bound: parts of a sample's region that may hold an evasion."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

from .tightening import implied
from .zonotope import Zonotope

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Branches:
    """Each branch bounds the neurons by `low` and `high`, and the output faces by `ceilings`.

    Those three are float64. The rest is float32, and only guides the search.
    """

    low: Tensor
    high: Tensor
    ceilings: Tensor
    mixture: Tensor
    """A weight on each face. A branch is proved once the weighted faces exceed their ceilings."""
    tangent: Tensor
    """The normal of a face that each branch chooses for itself, if the evasions have one."""
    variables: Tensor
    """The dual's. They and the next two come from the last optimisation."""
    point: Tensor
    weight: Tensor
    step_scale: Tensor
    """Scales the step size. It decays while a branch that cannot be split is reoptimised."""

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, indices: Tensor | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    def possible(self) -> Self:
        """The feasible branches, in which no neuron's bounds have crossed."""
        return self[~(self.low > self.high + _ROUNDING * (1 + self.high.abs())).any(1)]

    def split(self, zonotope: Zonotope, tightens: bool) -> Self:
        """Both parts of the range of the neuron whose relaxation costs the bound most."""
        envelope = zonotope.envelope(self.low, self.high)
        unstable = envelope.unstable
        splits = unstable.any(1)
        leaves = replace(self, step_scale=0.8 * self.step_scale)[~splits]
        if not splits.any():
            return leaves
        harm = envelope.harm(self.weight.double()).nan_to_num() + 1e-9 * envelope.band.spread
        parents, chosen = self[splits], harm.masked_fill(~unstable, -1)[splits].argmax(1, True)
        cut = envelope.split_point[splits].gather(1, chosen)
        low = torch.cat([parents.low.scatter(1, chosen, cut), parents.low])
        high = torch.cat([parents.high, parents.high.scatter(1, chosen, cut)])
        if tightens:
            low, high = implied(zonotope, low, high, chosen.repeat(2, 1))
        children = replace(self.joined(parents, parents), low=low, high=high)
        return self.joined(leaves, children.possible())
