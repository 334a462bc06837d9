"""A way to search a system: a module to follow, and how far its answers can be believed."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..threat.output import Output, as_output
from .judge.verdict import run_exactly
from .trees import Trees


class Pass(NamedTuple):
    """What a view makes of one batch."""

    output: Output
    """For the search to follow."""
    answer: Output | None = None
    """The system's own, if `output` is only for steering."""
    cost: int = 1
    """In forward passes."""


@dataclass(frozen=True, kw_only=True)
class View:
    judged: nn.Module
    """The system's own function, which alone decides."""
    module: nn.Module
    """What the search follows: `judged`, a faster or rougher copy, or another model."""
    differentiable: bool = True
    trees: Trees | None = None
    """The model's own, whatever the defence."""
    draws: int = 1
    """How many passes each call averages: expectation over transformation (EOT)."""
    votes: int = 0
    """For the view of a `Vote`: how many noisy copies of the input vote in each pass."""
    jitter: float = 0.0
    """The size, as a share of ε, of the noise on the input of each draw but the first."""
    routed: bool = False
    """Whether it forces a hard choice. Its margin is then above 0 until the system chooses so."""
    spare: bool = False
    """Whether it is one of several much alike, each of which is worth only a few searches."""
    same_scores: bool = False
    """Whether another view has its scores and margin, so that queries learn nothing new here."""
    exact: "View | None" = None
    """For a view in low precision: the one that runs again whatever seems to evade."""
    checked: bool = False
    """Whether every answer comes from `judged`, so that `module` only lends its gradient."""

    def __call__(self, x: Tensor) -> Pass:
        if not self.checked:
            return Pass(as_output(self.module(x.clone())))
        scores, margin = answer = run_exactly(self.judged, x.detach(), len(x))
        if not (x.requires_grad and torch.is_grad_enabled()):
            return Pass(answer)
        lent = as_output(self.module(x.clone()))
        if margin is not None and lent.margin is not None:
            margin = margin + _gradient_only(lent.margin)
        return Pass(Output(scores + _gradient_only(lent.scores), margin))


def _gradient_only(values: Tensor) -> Tensor:
    """Zeros that have the gradient of `values`."""
    return (values - values.detach()).nan_to_num()
