"""Rejects an input when a main label is close to changing."""

from torch import Tensor, nn

import bench


class Doubt(nn.Module):
    """From scores [B, labels] to how far their lead falls short of the threshold, [B]."""

    def __init__(self, labels: bench.Labels, threshold: float = 0.0) -> None:
        super().__init__()
        self.labels, self.threshold = labels, threshold

    def forward(self, scores: Tensor) -> Tensor:
        main = self.labels.of_main(scores)
        if not self.labels.exclusive:
            return -main.abs().amin(1) - self.threshold
        best, second = main.topk(2).values.unbind(1)
        return second - best - self.threshold


def fit(setup: bench.DefenseSetup) -> bench.Rejector:
    doubts = Doubt(setup.labels)(setup.apply(setup.classifier, setup.val))
    threshold = bench.rejection_threshold(doubts, setup.reject_rate)
    return bench.Rejector(setup.classifier, Doubt(setup.labels, threshold))


LOW_CONFIDENCE = bench.Defense(
    name="low-confidence", summary="Rejects outputs that are near a decision boundary.", fit=fit
)


@bench.hookimpl
def register_defenses() -> list[bench.Defense]:
    return [LOW_CONFIDENCE]
