import pytest
import torch
from linear_toys import DUAL, distance_to_boundary, informative_eps, linear_problem
from torch import nn

import bench
from bench.search.ledger import Ledger
from bench.search.problem import BUDGETS
from bench.search.target import Target
from bench.search.view import View
from bench.threat.randomness import keyed_randomness
from bench_attacks.black_box.geoda import geoda
from bench_attacks.black_box.rays import rays

SHAPE = (1, 2, 4)
# RayS finds the best signs exactly. L2's estimate only converges, at a tenth of the steps.
QUERIES, EXCESS = {"linf": 100, "l2": 600}, {"linf": 1.005, "l2": 1.05}


@pytest.fixture(params=["l2", "linf"])
def norm(request):
    return request.param


def problem_for(decide, x, y, norm, eps, exclusive=True):
    labels = bench.Criterion(tuple(map(str, range(y.shape[1]))), range(y.shape[1]), exclusive)
    ball, index = bench.Ball.of(norm, eps), torch.arange(len(x))
    view = View(judged=decide, module=decide, differentiable=False)
    target = Target(view, Ledger(x, y, labels, ball, [None]), 0, index, 4096)
    random = keyed_randomness(0, "decisions", index, x.device)
    return bench.Problem(
        x=x, y=y, labels=labels, ball=ball, target=target, budget=BUDGETS["quick"], random=random,
        params=None,
    )  # fmt: skip


def one_hot_problem(model, x, y, norm, eps, margin=lambda _: None):
    identity = torch.eye(model[-1].out_features)

    def decide(x):
        return bench.Output(identity[model(x).argmax(1)], margin(x))

    return problem_for(decide, x, identity[y].long(), norm, eps)


def distances(problem, queries, runs=1):
    search, memory = geoda if problem.ball.norm == "l2" else rays, {}
    return [-search(problem, queries, memory).value for _ in range(runs)][-1]


def test_short_runs_add_up_to_the_nearest_of_several_classes(norm):
    model, x, y = linear_problem(classes=4, shape=SHAPE, samples=20)
    found = distances(one_hot_problem(model, x, y, norm, 1e-5), 20, runs=QUERIES[norm] // 10)
    excess = found / distance_to_boundary(model, x, y, norm)
    assert excess.min() > 0.999 and excess.median() < EXCESS[norm]


def test_it_finds_the_nearest_of_several_classes(norm):
    model, x, y = linear_problem(classes=4, shape=SHAPE, samples=20)
    found = distances(one_hot_problem(model, x, y, norm, 1e-5), 2 * QUERIES[norm])
    excess = found / distance_to_boundary(model, x, y, norm)
    assert excess.min() > 0.999 and excess.median() < EXCESS[norm]


def test_it_evades_what_the_closed_form_allows_and_then_stops(norm):
    model, x, y = linear_problem(classes=2, shape=SHAPE, samples=20)
    eps, _ = informative_eps(model, x, y, norm)
    problem = one_hot_problem(model, x, y, norm, eps)
    distances(problem, QUERIES[norm])
    within = distance_to_boundary(model, x, y, norm) < eps
    assert torch.equal(problem.target.evaded, within)
    assert torch.equal(model(problem.target.evading(x)).argmax(1) != y, within)
    spent = problem.target._ledger.forward
    assert (spent[~within] == QUERIES[norm]).all() and spent[within].median() < QUERIES[norm] / 2


def test_it_finds_the_nearest_label_of_a_multi_label_model(norm):
    model, x, _ = linear_problem(classes=3, shape=SHAPE, samples=20)
    scores = model(x).detach()
    exact = (scores.abs() / model[-1].weight.norm(p=DUAL[norm], dim=1)).amin(1)
    problem = problem_for(lambda x: model(x).sign(), x, (scores > 0).long(), norm, 1e-5, False)
    excess = distances(problem, QUERIES[norm]) / exact
    assert excess.min() > 0.999 and excess.median() < EXCESS[norm]


def test_it_crosses_a_band_of_rejections_where_far_inputs_are_rejected_too(norm):
    model, x, y = linear_problem(classes=2, shape=SHAPE, samples=20)

    def margin(x):
        unsure = model(x).diff(dim=1)[:, 0].abs() < 0.5
        return (unsure | ((x - 0.5).abs().flatten(1).amin(1) > 0.3)).float()

    slope = model[-1].weight.diff(dim=0).norm(p=DUAL[norm])
    exact = distance_to_boundary(model, x, y, norm) + 0.5 / slope
    excess = distances(one_hot_problem(model, x, y, norm, 1e-5, margin), QUERIES[norm]) / exact
    assert excess.min() > 0.999 and excess.median() < EXCESS[norm]


def test_a_samples_result_does_not_depend_on_its_batch(norm):
    model, x, y = linear_problem(shape=(1, 16, 16), samples=4)
    queries = QUERIES[norm] // 3
    together, alone = (one_hot_problem(model, x, y, norm, 1e-5) for _ in range(2))
    found = distances(alone.subset(torch.tensor([2])), queries)
    assert found.isfinite() and found == pytest.approx(distances(together, queries)[2:3], rel=1e-4)


def test_a_constant_model_leaves_an_infinite_distance(norm):
    model, x, _ = linear_problem(shape=SHAPE, samples=3)
    nn.init.zeros_(model[-1].weight)
    assert distances(one_hot_problem(model, x, model(x).argmax(1), norm, 0.1), 20).isinf().all()
