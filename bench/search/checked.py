"""A target on which every answer is the judged view's own. A searched view only lends gradients."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from ..threat.output import Output, as_output
from .guided import Guide, GuidedTarget
from .judge.verdict import run_exactly
from .target import Target


@dataclass(frozen=True, kw_only=True)
class CheckedTarget(Target):
    """Shows a close call as right, so that no attack stops at what rounding can undo.

    The ledger gets the scores as they are.
    """

    @classmethod
    def of(cls, target: Target, judged: nn.Module) -> Self:
        """`target`, at one more pass for each gradient."""
        stand_ins = [
            replace(one, _guide=_CheckedGuide(one._guide, judged))
            for one in target._stand_ins
            if isinstance(one, GuidedTarget)
        ]
        scorer = _JudgedValues(judged, target._scorer)
        changed = replace(target, _scorer=scorer, _stand_ins=tuple(stand_ins), _rough=None)
        return cls(**vars(changed))

    def _shown(self, output: Output, samples: Tensor) -> Output:
        scores, margin = super()._shown(output, samples)
        return Output(scores + self._ledger.benefit_of_the_doubt(scores.detach(), samples), margin)


class _JudgedValues(nn.Module):
    def __init__(self, judged: nn.Module, searched: nn.Module) -> None:
        super().__init__()
        self.judged, self.searched = judged, searched

    def forward(self, x: Tensor) -> Output:
        scores, margin = answer = run_exactly(self.judged, x.detach(), len(x))
        if not (x.requires_grad and torch.is_grad_enabled()):
            return answer
        lent = as_output(self.searched(x))
        if margin is not None and lent.margin is not None:
            margin = margin + _gradient_only(lent.margin)
        return Output(scores + _gradient_only(lent.scores), margin)


def _gradient_only(values: Tensor) -> Tensor:
    """Zeros that have the gradient of `values`."""
    return (values - values.detach()).nan_to_num()


@dataclass(frozen=True)
class _CheckedGuide:
    guide: Guide
    judged: nn.Module

    @property
    def jitter(self) -> float:
        return self.guide.jitter

    def __call__(self, x: Tensor) -> tuple[Output, Output, int]:
        _, shown, passes = self.guide(x)
        return run_exactly(self.judged, x.detach(), len(x)), shown, passes + 1
