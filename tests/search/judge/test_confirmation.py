"""No sample is retired on an answer that the judge does not give."""

import numpy as np
import pytest
import torch
from linear_toys import codes, distance_to_boundary, figure, informative_eps, linear_problem
from torch import nn

import bench
from bench.run import targets
from bench.search.ledger import Ledger
from bench.search.target import Target
from bench.search.view import View

MODEL, X, Y = linear_problem(classes=4, shape=(1, 3, 3), samples=24)
EPS, EXACT = informative_eps(MODEL, X, Y, "l2")
QUICK = {"norm": "l2", "budget": "quick", "threat": "white-box"}


class Lying(nn.Module):
    """Away from the test inputs, and only while searched, it favours every wrong class."""

    def __init__(self, lead, searched=lambda x: x.requires_grad, clean_too=False):
        super().__init__()
        self.model, self.lead, self.searched, self.clean_too = MODEL, lead, searched, clean_too

    def forward(self, x):
        scores = self.model(x)
        if not self.searched(x):
            return scores
        away, nearest = (x.detach()[:, None] - X).flatten(2).abs().amax(2).min(1)
        lead = self.lead * ((away > 0) | self.clean_too)
        return scores - lead[:, None] * torch.eye(4)[Y[nearest]]


@pytest.fixture
def searched_as(monkeypatch):
    """Puts a module in the place of the faster copy."""
    return lambda module: monkeypatch.setattr(targets, "optimise_for_search", lambda *_: module)


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["worst-case", "adaptive", "apgd-t"])
def test_false_evasions_under_autograd_leave_the_exact_figure(attack):
    result = bench.evaluate(Lying(50), X, Y, attack=attack, eps=EPS, **QUICK)
    assert figure(result, attack) == pytest.approx(EXACT)
    assert "unconfirmed" not in codes(result)


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["worst-case", "fab-t"])
def test_a_view_that_hides_every_evasion_is_not_believed(searched_as, attack):
    searched_as(Lying(-50, lambda _: True, clean_too=True))
    result = bench.evaluate(MODEL, X, Y, attack=attack, eps=EPS, **QUICK)
    assert figure(result, attack) == pytest.approx(EXACT)


def test_square_goes_on_past_an_evasion_of_the_copy_alone(searched_as):
    settings = QUICK | {"norm": "linf", "attack": "square"}
    eps, exact = informative_eps(MODEL, X, Y, "linf")
    searched_as(Lying(50, lambda _: True))
    result = bench.evaluate(MODEL, X, Y, eps=eps, **settings)
    assert figure(result, "square") == pytest.approx(exact)


def test_a_copy_that_errs_just_short_of_the_boundary_costs_minimal_no_distance(searched_as):
    searched_as(Lying(0.003, lambda _: True))
    found = bench.evaluate(MODEL, X, Y, attack="minimal", **QUICK).samples["evaded_at"]
    exact = distance_to_boundary(MODEL, X, Y, "l2").numpy()
    assert (found >= exact * (1 - 1e-4)).all() and np.median(found / exact) < 1.01


@pytest.mark.slow
def test_a_clean_input_that_only_the_copy_rejects_is_attacked(searched_as):
    class Rejecting(nn.Module):
        def __init__(self, rounding):
            super().__init__()
            self.model, self.rounding = MODEL, rounding

        def forward(self, x):
            away = (x[:, None] - X).flatten(2).square().sum(2).amin(1)
            return bench.Output(self.model(x), self.rounding - away)

    searched_as(Rejecting(1e-7))
    result = bench.evaluate(Rejecting(0), X, Y, attack="worst-case", eps=EPS, **QUICK)
    assert figure(result, "clean") == 100 and figure(result) == pytest.approx(EXACT)


def test_an_honest_model_is_searched_once():
    result = bench.evaluate(MODEL, X, Y, attack="apgd-ce", eps=EPS, **QUICK)
    attacked = result.records[result.records["attack"] == "apgd-ce"]
    assert set(attacked["backward"]) == {20}


@pytest.mark.slow
@pytest.mark.parametrize("target", [None, 1])
def test_a_checked_target_shows_a_close_call_as_right_and_the_ledger_keeps_it(target):
    labels = bench.Criterion(tuple("abc"), (0, 1, 2), exclusive=True, target=target)
    x, y = torch.tensor([[0.6, 0.5, 0]] * 2), torch.tensor([[1, 0, 0]] * 2)
    ledger = Ledger(x, y, labels, bench.Ball.of("linf", 0.2), [None])
    plain = Target(View(judged=nn.Identity(), module=nn.Flatten()), ledger, 0, torch.arange(2), 8)
    queries = torch.tensor([[0.55, 0.550001, 0], [0.55, 0.56, 0]])
    scores = plain._checked()(queries).scores
    assert (labels.wrongness(scores, y) >= 0).tolist() == plain.evaded.tolist() == [False, True]
    assert torch.equal(ledger.queries(0), queries)
