"""Wraps an estimator as a module whose scores always agree with its `predict`."""

from typing import Any

import torch
from torch import Tensor, nn

import bench

from ..own_decision import corrections
from .black_box import Opaque, chosen
from .inputs import Inputs

_CLOSE_CALL = 1e-5


class Estimator(nn.Module):
    """`predict` decides. The scores only say how near another answer is, and are made to agree."""

    def __init__(self, estimator: Any, inputs: Inputs, multilabel: bool, scores: nn.Module) -> None:
        super().__init__()
        self.estimator, self.inputs, self.multilabel = estimator, inputs, multilabel
        self.scores = scores
        self.follows_scores = False
        """Whether `predict` is known to take the highest score, and is needed only for ties."""
        self.no_certificate = ""
        """Why its scores prove nothing about `predict`."""
        self._has_gradient = not any(isinstance(part, Opaque) for part in scores.modules())

    @property
    def translation(self) -> nn.Module | None:
        """The module that computes its scores in torch, if there is one."""
        return self.scores if self._has_gradient else None

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            raise bench.NotApplicable(self.no_certificate)
        with torch._C.DisableTorchFunction():  # its steps are ours, and need no stand-ins
            return self._scores(x.flatten(1))

    def _scores(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            existing = self.inputs.existing(x)
            own = self.scores(existing)
            asked = self._close_calls(own) if self.follows_scores else slice(None)
            scores = own.clone()
            if len(own[asked]):
                scores[asked] = self._agreeing(own[asked], self.predicted(existing[asked]))
        if self.translation is None or not (x.requires_grad or not torch.equal(x, existing)):
            return scores
        # Between the rows of a table it stays smooth, for the probe of its gradient.
        return scores + (self.translation(x) - own)

    def predicted(self, x: Tensor) -> Tensor:
        """[B, labels] of bool."""
        answers = self.inputs.call(self.estimator.predict, x)
        return chosen(answers, self.estimator, self.multilabel).to(x.device)

    def _close_calls(self, scores: Tensor) -> Tensor:
        gap = scores.abs().amin(1) if self.multilabel else -scores.topk(2).values.diff()[:, 0]
        return gap <= _CLOSE_CALL

    def _agreeing(self, scores: Tensor, predicted: Tensor) -> Tensor:
        wrong, agreeing = corrections(scores, predicted if self.multilabel else predicted.long())
        return torch.where(wrong, agreeing, scores)
