import pytest
import torch
from claims import Lambda, claim_of, labels_of
from torch import nn

import bench
from bench_plugins.certifiers import CROWN
from bench_plugins.certifiers.crown.margin_bound import LeastMargin

LINE = Lambda(lambda x: torch.cat([5 - 10 * x, 10 * x - 5], 1))
"""Wrong from 0.5 on."""


class Unsure(nn.Module):
    """Rejects while no score reaches `sure`. Its bound takes that to be `believed`."""

    def __init__(self, sure, believed, squash=torch.asinh):
        super().__init__()
        self.sure, self.believed, self.squash = sure, believed, squash

    def forward(self, scores):
        return self.squash(self.sure - scores.amax(1))

    def least_margin(self, low, high):
        return self.squash(self.believed - high.amax(1))


def certified(margin):
    """For balls in which the wrong score reaches 0.5 and 1.3."""
    x, y = torch.tensor([[0.35], [0.43]]), torch.tensor([[1, 0]] * 2)
    claim = claim_of(LINE, x, y, labels_of(2), eps=0.2, margin=margin, branches=200)
    return CROWN.run(claim).certified.tolist()


def test_a_true_bound_gives_credit_for_rejection():
    assert certified(Unsure(1, 1)) == [True, False]


def test_a_bound_above_forward_is_refused():
    with pytest.raises(bench.NotApplicable, match="least_margin is no lower bound"):
        certified(Unsure(1, 1.5))


def test_a_margin_that_can_be_traced_needs_no_trust_in_its_bound():
    assert certified(Unsure(1, 1.5, squash=torch.clone)) == [True, False]


def test_a_bound_that_is_wrong_only_for_unusual_scores_is_refused_when_they_are_asked_about():
    class Capped(Unsure):
        def forward(self, scores):
            return super().forward(scores).masked_fill(scores.amax(1) < -500, -1)

    least = LeastMargin(Capped(1, 1), 2, torch.device("cpu"))
    with pytest.raises(bench.NotApplicable, match="forward gives -1"):
        least(torch.full((1, 2), -700.0).double(), torch.full((1, 2), -600.0).double())


def test_a_bound_within_rounding_of_zero_is_not_held_against_forward():
    """A stack passes over a part whose float32 margin is exactly 0."""

    class PassedOver(Unsure):
        def forward(self, scores):
            margin = super().forward(scores)
            return margin.masked_fill(margin == 0, -0.3)

    point = torch.full((1, 2), 1 - 1e-9, dtype=torch.float64)
    assert LeastMargin(PassedOver(1, 1), 2, torch.device("cpu"))(point, point) > 0


def test_a_target_evades_by_being_on_whatever_the_sample_says_of_it():
    model = Lambda(lambda x: torch.cat([0.5 + 0 * x, 10 * x - 5], 1))
    labels = bench.Criterion.of(labels_of(2, exclusive=False), 1)
    x, y = torch.tensor([[0.35], [0.43]]), torch.tensor([[1, -1]] * 2)
    claim = claim_of(model, x, y, labels, eps=0.2, margin=Unsure(1, 1), branches=200)
    assert CROWN.run(claim).certified.tolist() == [True, False]
