"""The outputs that would evade for one sample, as polytopes: faces·outputs ≤ ceilings."""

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
        self, labels: bench.Criterion, y: Tensor, clean: Tensor, accepted: Accepted | None
    ) -> None:
        self._labels, self._y, self.accepted = labels, y, accepted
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
        rest = outputs[len(y) :] if accepted is None else torch.cat([outputs, -outputs])
        self.faces = torch.cat([self.leads, rest])
        self.doubt = _RELATIVE_DOUBT * (self.faces.abs() @ clean.abs()) + _ABSOLUTE_DOUBT

    def ceilings(self, safe: Tensor) -> Tensor:
        """[polytopes, faces], less those with a lead that is `safe` and those always rejected."""
        count, possible = len(self.leads), ~safe[self._ways].any(1)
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
                boxes = self.accepted.beyond_zero(label, on=bool(self._y[label] == 0))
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
