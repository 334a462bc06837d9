"""What a defence that only rejects is made of."""

import math

from torch import Tensor, nn

from ..knowledge.knowledge import Knowledge
from ..threat.output import Output


class Rejector(nn.Module):
    """A defence that leaves the classifier's scores alone and derives its margin from them.

    Rows built on this share every pass through the classifier, and every example found.
    `margin` is a module from scores to margins. Give `knowledge` if it measures broken rules.
    """

    def __init__(
        self, classifier: nn.Module, margin: nn.Module, knowledge: Knowledge | None = None
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self.margin = margin
        self.knowledge = knowledge

    def forward(self, x: Tensor) -> Output:
        scores = self.classifier(x)
        return Output(scores, self.margin(scores))


def shares_scores(module: nn.Module, classifier: nn.Module) -> bool:
    """Whether it is a `Rejector` round the classifier, with no forward or hook of its own."""
    if type(module) is not Rejector or "forward" in vars(module):
        return False
    hooked = module._forward_hooks or module._forward_pre_hooks
    return module.classifier is classifier and not hooked


def rejection_threshold(suspicion: Tensor, rate: float) -> float:
    """A threshold that at most the share `rate` of the values in `suspicion` [N] exceed.

    It lies between two values, so that rounding moves no validation sample across it.
    """
    ranked = suspicion.detach().cpu().double().sort(descending=True).values
    allowed = min(math.floor(rate * len(ranked) + 1e-9), len(ranked) - 1)
    highest_accepted = ranked[allowed]
    above = ranked[ranked > highest_accepted]
    if len(above) == 0:
        return float(highest_accepted + 1e-5 * ranked.abs().max())
    return float((highest_accepted + above[-1]) / 2)
