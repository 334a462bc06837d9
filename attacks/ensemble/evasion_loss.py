"""The loss that leads to "wrong and accepted" on one view, in units that suit each sample."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bench import Output, Problem

from ..batches import take
from ..losses import Loss, label_error, wrongness

_AIM_PAST = 1e-2
"""Aiming a little past both thresholds keeps the gradient alive up to them."""
_PULL = 0.02
"""Keeps the loss rising past 0 on a stand-in, which may be fooled before the system is."""
_SOFTNESS = 0.15
"""Of a randomised system's loss round the boundary, as a share of the clean input's loss."""


class EvasionLoss:
    """Minus the distance to "error above 0 and margin below 0", in the plane of those two.

    Only what is not yet met gives a gradient, as in Selective PGD (Bryniarski et al. 2022), but
    where neither is met the loss is smooth. Without rejection it is the error itself.
    """

    def __init__(self, problem: Problem, stand_in: bool) -> None:
        # A forced route is the system itself wherever its margin is met.
        self._problem = problem
        self._pull = _PULL if stand_in and not problem.target.routed else 0.0
        self.clean = problem.target(problem.x)
        self.rejects = self.clean.margin is not None
        self.clean_errors = problem.labels.errors(self.clean.scores, problem.y)
        # It is less where the scores lie close together.
        self._past = _AIM_PAST * (1e4 * problem.labels.clearance(self.clean.scores)).clamp(1e-20, 1)
        # How far the error and the margin of each sample have ranged in its opening run.
        self._low = self.clean.scores.new_full((len(problem.x), 2), torch.inf)
        self._high = -self._low

    def opening(self, rows: Tensor) -> Loss:
        """The error alone, for distinct rows. It notes how the margin's scale compares with it."""
        error = wrongness(self._problem.subset(rows))

        def loss(output: Output, at: Tensor) -> Tensor:
            value = error(output, at)
            if output.margin is not None:
                seen, own = torch.stack([value, output.margin], 1).detach(), rows[at]
                self._low[own] = torch.minimum(self._low[own], seen)
                self._high[own] = torch.maximum(self._high[own], seen)
            return value

        return loss

    def of(self, rows: Tensor, classes: Tensor | None = None) -> Loss:
        """For the problem's subset `rows`: towards their classes, or else towards any."""
        part = self._problem.subset(rows)
        loss = wrongness(part) if classes is None else label_error(part, classes)
        if self.rejects:
            loss = self._with_margin(loss, rows)
        if part.target.randomised:
            loss = _flattened(loss, _SOFTNESS * self.clean_errors[rows].amax(1).abs() + 1e-12)
        return loss

    def _with_margin(self, error: Loss, rows: Tensor) -> Loss:
        of_error, of_margin = (self._high - self._low)[rows].unbind(1)
        scale = torch.where((of_error > 0) & (of_margin > 0), of_error / of_margin, 1.0)
        factors, past = torch.stack([-torch.ones_like(scale), scale], 1), self._past[rows, None]

        def loss(output: Output, at: Tensor) -> Tensor:
            wrong = error(output, at)
            if output.margin is None:
                return wrong
            both = torch.stack([wrong, output.margin], 1)
            shortfalls = torch.addcmul(take(past, at), both, take(factors, at)).relu_()
            distance = torch.linalg.vector_norm(shortfalls, dim=1)
            return self._pull * wrong - distance if self._pull else -distance

        return loss


def _flattened(loss: Loss, softness: Tensor) -> Loss:
    """Flat past the boundary, so that the draws which still hold count most."""
    return lambda output, at: -softplus(-loss(output, at) / softness[at]) * softness[at]
