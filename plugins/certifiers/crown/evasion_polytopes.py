"""The outputs that would evade for one sample, as polytopes: faces·outputs ≤ ceilings."""

from collections.abc import Callable

import torch
from torch import Tensor

import bench

from .accepted_boxes import Accepted

# The judge works in float32, so outputs within its rounding of an evasion count as one.
_RELATIVE_DOUBT = 1e-6
_ABSOLUTE_DOUBT = 1e-9


class Evasions:
    """There is one polytope for each main label that could go wrong.

    The first faces are the leads over those labels, which are positive where a label does not go
    wrong. After them comes the margin, if it is an output, or else the faces of a box from
    `accepted`. A target must beat every other class, so its polytope has a lead for each.
    """

    def __init__(
        self,
        labels: bench.Criterion,
        y: Tensor,
        clean: Tensor,
        accepted: Accepted | None = None,
        on_each_score: bool = False,
    ) -> None:
        self._labels, self.accepted = labels, accepted
        outputs = torch.eye(len(clean), dtype=torch.float64)
        if labels.exclusive and labels.target is not None:
            target = labels.main[labels.target]
            rivals = sorted(set(labels.main) - {target}, key=lambda label: -clean[label])
            self.leads, self._wrong = outputs[rivals] - outputs[target], [target]
            self._ways = torch.arange(len(rivals))[None]
        else:
            # The errors are linear in the scores, and −inf for labels that cannot go wrong.
            errors = labels.errors(outputs[:, : len(y)], y.expand(len(clean), -1)).T
            possible = errors.isfinite().all(1)
            self.leads, self._wrong = (
                -errors[possible],
                torch.tensor(labels.main)[possible].tolist(),
            )
            self._ways = torch.arange(len(self.leads))[:, None]
        boxed = on_each_score or accepted is not None
        rest = torch.cat([outputs, -outputs]) if boxed else outputs[len(y) :]
        self.faces = torch.cat([self.leads, rest])
        self.doubt = _RELATIVE_DOUBT * (self.faces.abs() @ clean.abs()) + _ABSOLUTE_DOUBT

    def roots(self, safe: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first branches' `ceilings`, `mixture` and `tangent`, given the safe leads."""
        ceilings = self._ceilings(safe)
        first_lead = ceilings.isfinite() & (ceilings.isfinite().cumsum(1) == 1)
        return ceilings, first_lead.float(), torch.zeros(len(ceilings), 0)

    def present(self, ceilings: Tensor) -> Tensor:
        """1 for the faces that each branch has, else 0."""
        return ceilings.isfinite().float()

    def normal(self, mixture: Tensor, tangent: Tensor) -> Tensor:
        """[N, outputs]: each branch's weighted faces as one. An evasion is under its `ceiling`."""
        return mixture @ self.faces.to(mixture)

    def ceiling(self, ceilings: Tensor, mixture: Tensor, tangent: Tensor) -> Tensor:
        return torch.where(mixture == 0, 0, mixture * (ceilings + self.doubt)).sum(1)

    def excess(self, outputs: Tensor, ceilings: Tensor, tangent: Tensor) -> Tensor:
        """How far the outputs are above each face."""
        return outputs @ self.faces.T.to(outputs) - ceilings

    def turned(self, tangent: Tensor, outputs: Tensor, share: Tensor | float) -> Tensor:
        """The tangent, moved that share of the way to one that parts the outputs from evasions."""
        return tangent

    def _possible(self, safe: Tensor) -> Tensor:
        return ~safe[self._ways].any(1)

    def _ceilings(self, safe: Tensor) -> Tensor:
        """[polytopes, faces], less those with a lead that is `safe` and those always rejected."""
        count, possible = len(self.leads), self._possible(safe)
        found = self.faces.new_zeros(len(self._ways), len(self.faces))
        found[:, :count] = torch.inf
        found.scatter_(1, self._ways, 0)
        if self.accepted is None:
            return found[possible]
        for row in possible.nonzero()[:, 0].tolist():
            label = self._wrong[row]
            if self._labels.exclusive:
                boxes = self.accepted.winning(label, self._labels.main)
            else:
                boxes = self.accepted.beyond_zero(label, on=bool(self.leads[row, label] < 0))
            possible[row] = len(boxes) > 0
            if len(boxes):
                found[row, count:] = boxes.amax(0)
                for lead in self._ways[row]:
                    sides = torch.cat([self.leads[lead], -self.leads[lead]]) > 0
                    found[row, lead] = boxes[:, sides].sum(1).max().clamp_max(0)
        return found[possible]

    def strength(self, outputs: Tensor) -> Tensor:
        """[N]: at least 0 where the outputs evade."""
        values = outputs @ self.faces.T
        wrongness, rest = -values[:, self._ways].amax(2).amin(1), values[:, len(self.leads) :]
        if self.accepted is not None and (wrong := wrongness >= 0).any():
            wrongness[wrong] = wrongness[wrong].minimum(-self.accepted.margin(rest[wrong]))
        return wrongness.minimum(-rest[:, 0]) if rest.shape[1] == 1 else wrongness


EvasionsOf = Callable[[Tensor, Tensor], Evasions]
"""From one sample's labels and its clean outputs."""
