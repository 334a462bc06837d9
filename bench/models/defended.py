"""What a defence returns: a module from inputs to scores and, if it rejects, a margin."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import BenchError

if TYPE_CHECKING:
    from ..knowledge.knowledge import Knowledge


class Output(NamedTuple):
    """Scores [B, labels], and a margin [B] that rejects above 0, or None if nothing is rejected."""

    scores: Tensor
    margin: Tensor | None = None


class Rejector(nn.Module):
    """A defence that leaves the classifier's scores alone and derives its margin from them.

    Rows built on this share every pass through the classifier, and every example found.
    `margin` is a module from scores to margins. Give `knowledge` if it measures broken rules.
    """

    def __init__(
        self, classifier: nn.Module, margin: nn.Module, knowledge: "Knowledge | None" = None
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self.margin = margin
        self.knowledge = knowledge

    def forward(self, x: Tensor) -> Output:
        scores = self.classifier(x)
        return Output(scores, self.margin(scores))


def as_output(returned: Any) -> Output:
    """What a defended module returned, whether scores alone or scores and a margin."""
    if isinstance(returned, Tensor):
        return Output(returned)
    if isinstance(returned, tuple) and len(returned) == 2:
        scores, margin = returned
        if margin is None or (margin.shape == (len(scores),) and margin.is_floating_point()):
            return Output(scores, margin)
    raise BenchError(
        "A defended model must return scores [B, labels], or bench.Output(scores, margin) "
        "with a floating-point margin [B]."
    )


def joined(outputs: list[Output]) -> Output:
    """Several batches as one, in tensors of its own."""
    margins = [output.margin for output in outputs if output.margin is not None]
    scores = torch.cat([output.scores for output in outputs])
    return Output(scores, torch.cat(margins) if margins else None)


def all_values(returned: Any) -> Tensor:
    """[B, k]: the margin, if there is one, and the scores."""
    scores, margin = as_output(returned)
    return scores if margin is None else torch.cat([margin[:, None], scores], 1)


def rejection_threshold(suspicion: Tensor, rate: float) -> float:
    """A threshold that at most the share `rate` of the values in `suspicion` [N] exceed.

    It lies between two values, so that rounding moves no validation sample across it.
    """
    ranked = suspicion.detach().double().sort(descending=True).values
    allowed = min(math.floor(rate * len(ranked) + 1e-9), len(ranked) - 1)
    highest_accepted = ranked[allowed]
    above = ranked[ranked > highest_accepted]
    if len(above) == 0:
        return float(highest_accepted + 1e-5 * ranked.abs().max())
    return float((highest_accepted + above[-1]) / 2)


class StraightThrough(nn.Module):
    """A defence's outputs with the undefended classifier's gradient, for one that hides its own.

    This is BPDA (Athalye et al. 2018), with the whole defence taken for the identity.
    """

    def __init__(self, defended: nn.Module, classifier: nn.Module, has_graph: bool) -> None:
        super().__init__()
        self.defended, self.classifier, self.has_graph = defended, classifier, has_graph

    def forward(self, x: Tensor) -> Output:
        scores, margin = as_output(self.defended(x if self.has_graph else x.detach()))
        if x.requires_grad:
            plain = self.classifier(x)
            scores = scores.detach() + (plain - plain.detach())
        return Output(scores, margin)
