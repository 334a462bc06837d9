"""What hardening minimises for each sample, for classes, several labels, or both."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from ...data.labels import UNKNOWN, Labels


@dataclass(frozen=True)
class Losses:
    """Throughout, `scores` and `y` are [B, labels], and a loss is [B]."""

    labels: Labels
    sigmoids: bool
    """Whether each score is also read alone, as the logit of its label."""

    def supervised(self, scores: Tensor, y: Tensor) -> Tensor:
        """The cross-entropy of the classes, plus that of each label. `y` has no unknown label."""
        return self._cross_entropy(scores, self.labels.true_class(y), y.float())

    def divergence(self, clean: Tensor, scores: Tensor) -> Tensor:
        """TRADES' KL divergence of the prediction at `scores` from that at `clean`."""
        soft = self.labels.of_main(clean).softmax(1), clean.sigmoid()
        return self._cross_entropy(scores, *soft) - self._cross_entropy(clean, *soft)

    def _cross_entropy(self, scores: Tensor, classes: Tensor, on: Tensor) -> Tensor:
        loss = scores.new_zeros(len(scores))
        if self.labels.exclusive:
            loss = loss + cross_entropy(self.labels.of_main(scores), classes, reduction="none")
        if self.sigmoids:
            loss = loss + binary_cross_entropy_with_logits(scores, on, reduction="none").sum(1)
        return loss


def pseudo_labelled(y: Tensor, scores: Tensor, labels: Labels) -> Tensor:
    """`y` with the model's own answers in place of unknown labels (Carmon et al. 2019)."""
    answers = (scores > 0).to(y.dtype)
    if labels.exclusive:
        known = labels.of_main(y)
        possible = labels.of_main(scores).masked_fill(known == 0, -torch.inf)
        best = possible.masked_fill(known == 1, torch.inf).argmax(1, keepdim=True)
        answers[:, list(labels.main)] = torch.zeros_like(known).scatter(1, best, 1)
    return torch.where(y == UNKNOWN, answers, y)
