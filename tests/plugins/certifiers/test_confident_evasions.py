"""Rejection by confidence, against a fine grid."""

import pytest
import torch
from claims import BODIES, Lambda, claim_of, hold_against_the_grid, labels_of, random_network

import bench
from bench_defenses.confidence import ConfidenceMargin
from bench_plugins.certifiers import CROWN

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("norm", "main", "spread", "probability"),
    [
        ("linf", None, 3, 0.8),
        ("l2", (4, 0, 2), 3, 0.7),
        ("l1", None, 5, 0.95),
        ("l2", None, 1, 0.4),
    ],
)
def test_it_is_certified_up_to_the_nearest_confident_evasion(norm, main, spread, probability):
    model, labels = random_network(BODIES["dense"], 5, seed=2, spread=spread), labels_of(5, main)
    margin = ConfidenceMargin(labels, -float(torch.tensor(probability).logit()))
    hold_against_the_grid(model, labels, norm, margin)


SPREAD = Lambda(lambda x: torch.cat([5 - 10 * x, 10 * x - 5, 0 * x, 0 * x - 0.5], 1))
"""The second class wins from 0.5 on, against three close rivals. The others never win."""


def near_the_threshold(margin, labels):
    """The balls end just short of the first accepted wrong answer, and just beyond it."""
    line = torch.linspace(0.5, 1, 50_001)[:, None]
    first = float(line[ConfidenceMargin(labels, -1.0)(SPREAD(line)) <= 0][0])
    x, y = torch.full((2, 1), 0.2), torch.tensor([[1, 0, 0, 0]] * 2)
    radii = torch.tensor([first - 0.2005, first - 0.2])
    return CROWN.run(claim_of(SPREAD, x, y, labels, eps=radii, margin=margin)).certified.tolist()


@pytest.mark.parametrize("target", [None, 1])
def test_every_rival_counts_against_an_answer(target):
    labels = bench.Criterion.of(labels_of(4), target)
    assert near_the_threshold(ConfidenceMargin(labels, -1.0), labels) == [True, False]


def test_odds_that_forward_does_not_ask_for_are_refused_or_ignored():
    class Boasting(ConfidenceMargin):
        def forward(self, scores):
            return super().forward(scores)

        def least_log_odds(self):
            return 1.01

    class Lenient(ConfidenceMargin):
        def forward(self, scores):
            return super().forward(scores) - 1

    labels = labels_of(4)
    with pytest.raises(bench.NotApplicable, match="least_log_odds is no lower bound"):
        near_the_threshold(Boasting(labels, -1.0), labels)
    assert near_the_threshold(Lenient(labels, -1.0), labels) == [False, False]
