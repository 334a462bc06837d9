from dataclasses import replace

import pytest
import torch
from torch import nn

from bench import Ball, BenchError, Criterion, Output
from bench.search.judge.admission import admitted
from bench.search.judge.verdict import CORRECT, EVADED, REJECTED, decide
from bench.search.ledger import Ledger
from bench.search.target import Target
from bench.search.view import View

LABELS = Criterion(("a", "b"), (0, 1), exclusive=True)
X, Y = torch.tensor([[0.6, 0.4], [0.9, 0.1]]), torch.tensor([[1, 0], [1, 0]])


class RejectsHighB(nn.Module):
    def forward(self, scores):
        return scores[:, 1] - 0.6


def target_on_identity(batch_size=8, **how):
    ledger = Ledger(X, Y, LABELS, Ball.of("linf", 0.3), [None, RejectsHighB()])
    view = View(judged=nn.Identity(), module=nn.Identity(), **how)
    return Target(view, ledger, 1, torch.arange(2), batch_size), ledger


def test_a_query_is_kept_only_for_the_rows_where_it_is_in_the_ball_wrong_and_accepted():
    target, ledger = target_on_identity()
    target(torch.tensor([[0.4, 0.65], [0.1, 0.5]]))  # rejected by one row; outside the ball
    assert (ledger.evaded_after >= 0).tolist() == [[True, False], [False, False]]
    target(torch.tensor([[0.4, 0.55], [0.9, 0.1]]))
    assert target.evaded.tolist() == [True, False]
    assert ledger.evaded_after[:, 0].tolist() == [1, 2]
    assert torch.equal(target.evading(X), torch.tensor([[0.4, 0.55], [0.9, 0.1]]))


def test_of_several_evading_queries_for_one_sample_the_nearest_is_kept_whole():
    target, ledger = target_on_identity()
    queries = torch.tensor([[0.35, 0.5], [0.49, 0.5], [0.45, 0.5]])
    target(queries, rows=torch.tensor([0, 0, 0]))
    assert torch.equal(ledger.queries(1)[0], queries[1])
    assert ledger.forward.tolist() == [3, 0]


@pytest.mark.parametrize("how", [{}, {"draws": 3}, {"checked": True}])
@pytest.mark.parametrize("batch_size", [1, 8])
def test_both_ways_to_a_gradient_agree_and_are_counted(batch_size, how):
    target, ledger = target_on_identity(batch_size, **how)
    x = X.clone().requires_grad_()
    target(x).margin.square().sum().backward()
    _, gradient, _ = target.gradient(X, lambda output, _: output.margin.square())
    assert torch.allclose(x.grad, torch.tensor([[0, -0.4], [0, -1.0]]))
    assert torch.allclose(gradient, x.grad)
    assert ledger.forward.tolist() == ledger.backward.tolist() == [2 * target.draws] * 2


def test_a_rough_view_evades_only_where_the_exact_one_does():
    exact = View(judged=nn.Identity(), module=nn.Identity())
    ledger = Ledger(X, Y, LABELS, Ball.of("linf", 0.5), [None])
    always_wrong = replace(exact, module=lambda x: x + torch.tensor([0, 9]), exact=exact)
    target = Target(always_wrong, ledger, 0, torch.arange(2), 8).subset(torch.tensor([1, 0]))
    target(torch.tensor([[0.9, 0.1], [0.4, 0.5]]))
    assert target.evaded.tolist() == [False, True] and ledger.forward.tolist() == [2, 2]


def test_a_forgotten_query_loses_the_name_of_its_search():
    target, ledger = target_on_identity()
    target(torch.tensor([[0.4, 0.55], [0.9, 0.1]]))
    target.credit("first")
    ledger.forget(torch.tensor([[False, False], [True, False]]))
    assert ledger.searches.tolist() == [["first", None], [None, None]]


def test_a_tie_is_wrong_and_a_margin_of_zero_accepts():
    scores = torch.tensor([[1.0, 0], [1, 1], [0, 1], [0, 1]])
    verdict = decide(Output(scores, torch.tensor([0, 0, 1e-9, -1])), Y[[0] * 4], LABELS)
    assert verdict.outcome.tolist() == [CORRECT, EVADED, REJECTED, EVADED]


def test_labels_that_do_not_exclude_each_other_must_all_be_on_their_side_if_known():
    labels = Criterion(("a", "b", "helper"), (0, 1), exclusive=False)
    scores = torch.tensor([[1.0, -1, 9], [1, 0, 0], [1, 5, 0]])
    y = torch.tensor([[1, 0, 0], [1, 0, 0], [1, -1, 1]])
    assert decide(Output(scores), y, labels).outcome.tolist() == [CORRECT, EVADED, CORRECT]


@pytest.mark.parametrize("proposal", [X + 0.101, X[:1], X * torch.nan, X.tolist(), None])
def test_the_judge_refuses_what_breaks_the_threat_model(proposal):
    with pytest.raises(BenchError):
        admitted(proposal, X, Ball.of("linf", 0.1))


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("eps", [1e-4, 0.3, 20])
def test_whatever_is_projected_is_admitted(norm, eps):
    random, ball = torch.Generator().manual_seed(0), Ball.of(norm, eps)
    origin = torch.rand(4, 3, 224, 224, generator=random)
    x = ball.project(origin + torch.randn(origin.shape, generator=random), origin)
    assert torch.equal(admitted(x, origin, ball), x)


def test_a_sign_step_on_a_photo_is_admitted_in_l2():
    origin, ball = torch.full((2, 3, 224, 224), 0.5), Ball.of("l2", 10)
    signs = torch.randn(origin.shape, generator=torch.Generator().manual_seed(0)).sign()
    x = ball.project(origin + signs, origin)
    assert ball.contains(x, origin).all()
    assert (x - origin).double().flatten(1).norm(dim=1).tolist() == pytest.approx([10, 10], 1e-5)
