"""Rejects an input whose answer has a low probability (Hendrycks and Gimpel 2017)."""

import torch
from torch import Tensor, nn

import bench

from .bpda import constant


class ConfidenceMargin(nn.Module):
    """From scores [B, labels] to the log-odds against the answer, less a threshold, [B].

    For exclusive main labels that is log((1 − p) / p) of the top softmax probability p. Otherwise
    p is the sigmoid probability of the least certain main label's answer. Log-odds order inputs
    as p does, and keep their order and their gradient where p rounds to 1.
    """

    threshold: Tensor
    rejects_if: tuple[str, float]

    def __init__(self, labels: bench.Labels, threshold: float = 0.0) -> None:
        super().__init__()
        self.labels = labels
        self.register_buffer("threshold", torch.tensor(threshold))

    def forward(self, scores: Tensor) -> Tensor:
        main = self.labels.of_main(scores)
        if not self.labels.exclusive:
            return -main.abs().amin(1) - self.threshold
        # The margin is continuous where the answer changes, so this choice needs no stand-in.
        answer = constant(main).argmax(1, keepdim=True)
        others = (main - main.gather(1, answer)).scatter(1, answer, -torch.inf)
        return others.logsumexp(1) - self.threshold

    def least_log_odds(self) -> float:
        """Of an accepted answer among exclusive labels. With it, a certifier is exact."""
        return -float(self.threshold)

    def least_margin(self, low: Tensor, high: Tensor) -> Tensor:
        """[B]: the lowest margin of any scores between `low` and `high` [B, labels].

        A certifier uses this in a stack of defences. The bounds may be infinite.
        """
        low, high = self.labels.of_main(low), self.labels.of_main(high)
        if not self.labels.exclusive:
            return -torch.maximum(-low, high).amin(1) - float(self.threshold)
        # A class is surest with its own score at the top of the box and the others at the bottom.
        padded = nn.functional.pad(low, (1, 1), value=-torch.inf)
        before = padded.logcumsumexp(1)[:, :-2]
        after = padded.flip(1).logcumsumexp(1).flip(1)[:, 2:]
        return (torch.logaddexp(before, after) - high).amin(1) - float(self.threshold)


def fit(setup: bench.DefenseSetup) -> bench.Rejector:
    suspicion = ConfidenceMargin(setup.labels)(setup.apply(setup.classifier, setup.val))
    threshold = bench.rejection_threshold(suspicion, setup.reject_rate)
    margin = ConfidenceMargin(setup.labels, threshold).to(setup.device)
    # One logit s comes as the scores −s and s, whose log-odds are twice the model's own.
    halved = setup.labels.exclusive and setup.classifier.one_logit
    least = torch.tensor(-threshold / (2 if halved else 1), dtype=torch.float64).sigmoid()
    which = "the answer's" if setup.labels.exclusive else "the least certain label's"
    margin.rejects_if = f"{which} probability is below", float(least)
    return bench.Rejector(setup.classifier, margin)


CONFIDENCE = bench.Defense(
    name="confidence",
    title="Conf",
    summary="Rejects answers whose probability is below a threshold (Hendrycks and Gimpel)",
    fit=fit,
)
