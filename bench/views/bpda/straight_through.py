"""One tensor's values with another's gradient."""

from typing import Any

import torch
from torch import Tensor, nn

from ...threat.output import Output, as_output
from .operations import unwatched


class _Straight(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, values: Tensor, _source: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient


def straight_through(values: Tensor, source: Tensor) -> Tensor:
    """Exactly `values`, which `values + source - source.detach()` would round."""
    with unwatched():
        return _Straight.apply(values.detach(), source.to(values.dtype).expand_as(values))


class UndefendedGradient(nn.Module):
    """A defence's outputs with the undefended classifier's gradient, for one that hides its own.

    This is BPDA (Athalye et al. 2018), with the whole defence taken for the identity.
    """

    def __init__(self, defended: nn.Module, classifier: nn.Module, has_graph: bool) -> None:
        super().__init__()
        self.defended, self.classifier, self.has_graph = defended, classifier, has_graph

    def forward(self, x: Tensor) -> Output:
        scores, margin = as_output(self.defended(x if self.has_graph else x.detach()))
        if x.requires_grad:
            scores = straight_through(scores, self.classifier(x))
        return Output(scores, margin)
