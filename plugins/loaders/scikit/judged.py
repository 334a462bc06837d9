"""The estimator's own answer, as scores."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import bench

from .inputs import Inputs

_LEAST_PROBABILITY = 1e-3
"""Added to each, so that a class without a vote does not swamp the attacks' losses."""
_CLOSE_CALL = 1e-5
_LEAD = 3e-4
"""More than the judge takes for rounding."""


class Estimator(nn.Module):
    """`predict` decides. The scores only say how near another answer is, and are made to agree."""

    def __init__(
        self, estimator: Any, inputs: Inputs, multilabel: bool, twin: nn.Module | None,
        follows_scores: bool,
    ) -> None:  # fmt: skip
        """With `follows_scores`, its `predict` is known to take the highest, and settles ties."""
        super().__init__()
        self.estimator, self.inputs, self.twin = estimator, inputs, twin
        self.multilabel, self.follows_scores = multilabel, follows_scores

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            raise bench.NotApplicable(
                "only scikit-learn's linear models and MLPs can be bounded, behind its linear steps"
            )
        x = x.flatten(1)
        with torch.no_grad():
            existing = self.inputs.existing(x)
            own = self._scores(existing)
            asked = self._close_calls(own) if self.follows_scores else slice(None)
            scores = own.clone()
            if len(own[asked]):
                scores[asked] = self._agreeing(own[asked], self._predicted(existing[asked]))
        if self.twin is None or not (x.requires_grad or not torch.equal(x, existing)):
            return scores
        # Between the rows of a table it stays smooth, for the probe of its gradient.
        return scores + (self.twin(x) - own)

    def _scores(self, x: Tensor) -> Tensor:
        if self.twin is not None:
            return self.twin(x)
        if hasattr(self.estimator, "decision_function"):
            scores = self.inputs.call(self.estimator.decision_function, x)
            scores = scores[:, None] * [-0.5, 0.5] if scores.ndim == 1 else scores
            # An SVM may give a value for each pair of classes instead.
            if self.multilabel or scores.shape[1] == len(self.estimator.classes_):
                return torch.tensor(scores).to(x)
        if not hasattr(self.estimator, "predict_proba"):
            return 2 * self._predicted(x).to(x) - 1
        shares = self.inputs.call(self.estimator.predict_proba, x)
        if isinstance(shares, list):
            labels = zip(shares, self.estimator.classes_, strict=True)
            shares = np.stack([share @ classes for share, classes in labels], 1)
        others = np.log(1 - shares + _LEAST_PROBABILITY) if self.multilabel else 0
        return torch.tensor(np.log(shares + _LEAST_PROBABILITY) - others).to(x)

    def _predicted(self, x: Tensor) -> Tensor:
        """[B, labels] of bool."""
        answer = np.asarray(self.inputs.call(self.estimator.predict, x))
        answer = answer == 1 if self.multilabel else answer[:, None] == self.estimator.classes_
        return torch.from_numpy(answer).to(x.device)

    def _close_calls(self, scores: Tensor) -> Tensor:
        gap = scores.abs().amin(1) if self.multilabel else -scores.topk(2).values.diff()[:, 0]
        return gap <= _CLOSE_CALL

    def _agreeing(self, scores: Tensor, predicted: Tensor) -> Tensor:
        lead = _LEAD * (1 + scores.abs().amax(1, keepdim=True) / 100)
        if self.multilabel:
            side = 2 * predicted - 1
            return scores.where(side * scores > 0, side * lead)
        rival = scores.masked_fill(predicted, -torch.inf).amax(1, keepdim=True)
        return torch.where(predicted & (scores <= rival), rival + lead, scores)
