"""Wrappers that make a system's judged and searched views from its modules."""

import torch
from torch import Tensor, nn

from ..errors import BenchError
from ..model.classifier import Classifier
from ..threat.output import Output, as_output


class WithOwnMargin(nn.Module):
    """Rejects what `module` rejects, and what the user's model rejects when `module` calls it."""

    def __init__(self, module: nn.Module, classifier: Classifier) -> None:
        super().__init__()
        self.module, self.classifier = module, classifier

    def forward(self, x: Tensor) -> Output:
        with self.classifier.collected_margins() as margins:
            scores, margin = as_output(self.module(x))
        if not margins or any(len(own) != len(x) for own in margins):
            raise BenchError(
                "the model rejects inputs itself, so a defence must call it on the whole batch"
            )
        return Output(scores, torch.stack(margins + ([] if margin is None else [margin])).amax(0))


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
