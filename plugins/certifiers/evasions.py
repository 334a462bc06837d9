"""The outputs that would evade for one sample, as polytopes: faces·outputs ≤ ceilings."""

import torch
from torch import Tensor

import bench

from .accepted import Accepted

# The judge works in float32, so outputs within its rounding of an evasion count as one.
_RELATIVE_DOUBT = 1e-6
_ABSOLUTE_DOUBT = 1e-9


class Evasions:
    """There is one polytope for each main label that could go wrong.

    The first faces are those labels' leads, which are positive where the label is right. After
    them comes the margin, if it is an output, or else the faces of a box from `accepted`.
    """

    def __init__(
        self, labels: bench.Labels, y: Tensor, clean: Tensor, accepted: Accepted | None
    ) -> None:
        self._labels, self._y, self.accepted = labels, y, accepted
        outputs = torch.eye(len(clean), dtype=torch.float64)
        # The errors are linear in the scores, and −inf for labels that cannot go wrong.
        errors = labels.errors(outputs[:, : len(y)], y.expand(len(clean), -1)).T
        possible = errors.isfinite().all(1)
        self._wrong = torch.tensor(labels.main)[possible].tolist()
        self.leads = -errors[possible]
        rest = outputs[len(y) :] if accepted is None else torch.cat([outputs, -outputs])
        self.faces = torch.cat([self.leads, rest])
        self.doubt = _RELATIVE_DOUBT * (self.faces.abs() @ clean.abs()) + _ABSOLUTE_DOUBT

    def ceilings(self, ways: list[int]) -> Tensor:
        """[polytopes, faces] for the labels with those leads, less the ones always rejected."""
        count = len(self.leads)
        found = self.faces.new_zeros(len(ways), len(self.faces))
        found[:, :count] = torch.inf
        found[range(len(ways)), ways] = 0
        if self.accepted is None:
            return found
        possible = torch.ones(len(ways), dtype=torch.bool)
        for row, way in enumerate(ways):
            label = self._wrong[way]
            if self._labels.exclusive:
                boxes = self.accepted.winning(label, self._labels.main)
            else:
                boxes = self.accepted.beyond_zero(label, on=bool(self._y[label] == 0))
            possible[row] = len(boxes) > 0
            if len(boxes):
                sides = torch.cat([self.leads[way], -self.leads[way]]) > 0
                found[row, way] = boxes[:, sides].sum(1).max().clamp_max(0)
                found[row, count:] = boxes.amax(0)
        return found[possible]

    def strength(self, outputs: Tensor) -> Tensor:
        """[N]: at least 0 where the outputs evade."""
        values = outputs @ self.faces.T
        wrongness, rest = -values[:, : len(self.leads)].amin(1), values[:, len(self.leads) :]
        if self.accepted is not None and (wrong := wrongness >= 0).any():
            wrongness[wrong] = wrongness[wrong].minimum(-self.accepted.margin(rest[wrong]))
        return wrongness.minimum(-rest[:, 0]) if rest.shape[1] == 1 else wrongness
