"""Views of a system for the search. Only the judged one decides."""

from torch import Tensor, nn

from ..threat.output import Output, as_output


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
