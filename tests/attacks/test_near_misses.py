"""The last samples and the choice of classes, against known answers."""

from types import SimpleNamespace

import pytest
import torch
from linear_toys import figure, steep_class_problem
from torch import nn

import bench
from bench_attacks.ensemble import searches
from bench_attacks.ensemble.near_misses import NearMisses

EPS = 0.1


class Lock(nn.Module):
    """Wrong only if 31 of 36 values are at their top. Each has a lower peak at its bottom.

    A climb ends at the nearer peak of each value, so one restart in 100,000 opens it.
    """

    def forward(self, x):
        side = (x.flatten(1) - 0.5) / EPS
        height = (side.abs() + 0.1 * side).mean(1)
        return torch.stack([0 * height, height - 1.069], 1)


def attack_locks(**settings):
    x = 0.5 + 1e-3 * torch.randn(4, 1, 6, 6, generator=torch.Generator().manual_seed(0))
    assert (Lock()(x + EPS).argmax(1) == 1).all()
    y = torch.zeros(4, dtype=torch.long)
    return bench.evaluate(Lock(), x, y, attack="worst-case", norm="linf", eps=EPS, **settings)


@pytest.fixture
def without_square(monkeypatch):
    """It opens the lock too."""
    monkeypatch.setattr(searches, "square_search", lambda problem, *_: problem)


def test_hops_put_together_what_restarts_find_only_in_parts(without_square):
    result = attack_locks()
    assert figure(result) == 0 and set(result.samples.search) == {"basin-hopping"}


def test_the_batch_size_changes_no_hop(without_square):
    wide, narrow = (attack_locks(batch_size=size, budget="quick").records for size in (512, 7))
    assert narrow.forward.equals(wide.forward) and narrow.outcome.equals(wide.outcome)


@pytest.mark.parametrize(("rugged", "in_doubt"), [(False, [0, 2]), (True, [0])])
def test_a_far_sample_whose_runs_alone_disagree_is_a_near_miss(rugged, in_doubt):
    gaps, spreads = torch.tensor([[0.01, 0.45, 0.45], [0.004, 0.004, 0.2]])
    view = SimpleNamespace(spread=lambda: spreads, is_rugged=lambda: rugged)
    arm = NearMisses(SimpleNamespace(own=view, gaps=lambda _: gaps))
    assert arm._in_doubt(0).tolist() == in_doubt


def test_a_steep_class_is_found_among_hundreds_that_score_higher():
    model, x, weight = steep_class_problem(300, samples=8, low=0.49, width=0.02)
    scores = model(x).detach()
    distance = (scores[:, 1:2] - scores) / (weight - weight[1]).norm(p=1, dim=1)
    eps = 1.01 * float(distance[:, 0].max())
    assert eps < distance[:, 2:].min()
    settings = {"norm": "linf", "attack": "worst-case", "budget": "quick", "eps": eps}
    assert figure(bench.evaluate(model, x, scores.argmax(1), **settings)) == 0
