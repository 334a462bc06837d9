"""The evasions of a rejector that accepts only confident answers.

With log-odds L, a wrong answer t is accepted only if logsumexp(other scores) − score t ≤ −L. That
set is convex. For any shares p of the other classes, p·scores + entropy(p) is at most their
logsumexp, so each p gives a face round it. A branch moves its p to where the face touches.
"""

import torch
from torch import Tensor

import bench

from .evasion_polytopes import Evasions

_DOUBT = 1e-5
"""For the margin's own float32, as a share of its size."""


class ConfidentEvasions(Evasions):
    """A branch's `tangent` is p, less 1 at t. The weight on that face comes after the others.

    A wrong class t need only beat the right one: a third class that beats it is more confident.
    """

    def __init__(self, labels: bench.Criterion, y: Tensor, clean: Tensor, log_odds: float) -> None:
        # A score may be off either way in a tangent, so its doubt is measured as a box's is.
        super().__init__(labels, y, clean, on_each_score=True)
        self._ceiling = -log_odds + _DOUBT * (1 + abs(log_odds))
        self._main = torch.isin(torch.arange(len(clean)), torch.tensor(labels.main))
        self._clean = clean

    def roots(self, safe: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        ceilings, mixture, _ = super().roots(safe)
        ceilings[:, len(self.leads) :] = torch.inf
        wrong = torch.eye(len(self._main))[self._wrong][self._possible(safe)]
        tangent = self.turned(-wrong, self._clean.float().expand_as(wrong), 1)
        # With odds above 1 the tangent implies the lead.
        share = 1.0 if self._ceiling < 0 else 0.5
        return ceilings, torch.cat([(1 - share) * mixture, share + 0 * wrong[:, :1]], 1), tangent

    def present(self, ceilings: Tensor) -> Tensor:
        return torch.nn.functional.pad(super().present(ceilings), (0, 1), value=1)

    def normal(self, mixture: Tensor, tangent: Tensor) -> Tensor:
        own = _shares(tangent) - (tangent < 0).to(tangent)
        return super().normal(mixture[:, :-1], tangent).addcmul_(mixture[:, -1:], own)

    def ceiling(self, ceilings: Tensor, mixture: Tensor, tangent: Tensor) -> Tensor:
        own = self._ceiling - _entropy(_shares(tangent)) + 2 * self.doubt[len(self.leads) :].max()
        return super().ceiling(ceilings, mixture[:, :-1], tangent) + mixture[:, -1] * own

    def excess(self, outputs: Tensor, ceilings: Tensor, tangent: Tensor) -> Tensor:
        own = (tangent * outputs).sum(1) + _entropy(tangent.relu()) - self._ceiling
        return torch.cat([super().excess(outputs, ceilings, tangent), own[:, None]], 1)

    def turned(self, tangent: Tensor, outputs: Tensor, share: Tensor | float) -> Tensor:
        wrong = tangent < 0
        touching = outputs.masked_fill(wrong | ~self._main, -torch.inf).softmax(1).nan_to_num()
        return tangent.lerp(touching - wrong.to(tangent), share)

    def strength(self, outputs: Tensor) -> Tensor:
        ranked = outputs[:, self._main].sort(1, descending=True).values
        against = ranked[:, 1:].logsumexp(1) - ranked[:, 0]
        return super().strength(outputs).minimum(self._ceiling - against)


def _shares(tangent: Tensor) -> Tensor:
    shares = tangent.relu()
    return shares / shares.sum(1, keepdim=True)


def _entropy(shares: Tensor) -> Tensor:
    return torch.special.entr(shares).sum(1)
