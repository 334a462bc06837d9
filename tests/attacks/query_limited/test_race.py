import random
from dataclasses import replace

import pytest
import torch
from linear_toys import distance_to_boundary, informative_eps, linear_problem
from torch import nn

import bench
from bench.search.ledger import Ledger
from bench.search.problem import BUDGETS
from bench.search.target import Target
from bench.search.view import View
from bench.testing.toy import Stripes
from bench.threat.output import as_output
from bench.threat.randomness import keyed_randomness
from bench_attacks.black_box.dct_basis import Basis, Spectrum
from bench_attacks.query_limited.race import shrink_distances, spend_queries

SHAPE, SAMPLES = (1, 3, 4), 12


def one_hot(scores):
    return 10.0 * nn.functional.one_hot(scores.argmax(1), scores.shape[1])


def top_two(scores):
    logs = scores.log_softmax(1)
    return logs.masked_fill(logs < logs.topk(2).values[:, -1:], -69)


ANSWERS = {
    "logits": lambda scores: scores,
    "rounded": lambda scores: scores.softmax(1).round(decimals=2).clamp_min(1e-30).log(),
    "saturated": lambda scores: (30 * scores).softmax(1).round(decimals=3).clamp_min(1e-30).log(),
    "top-two": top_two,
    "labels": one_hot,
    "outside-the-classes": lambda scores: one_hot(scores) * (scores.argmax(1, keepdim=True) < 2),
}


class Counted:
    def __init__(self, model, answer=ANSWERS["logits"]):
        self.model, self.answer, self.calls = model, answer, []

    def __call__(self, x):
        self.calls.append(x.clone())
        return self.answer(self.model(x))

    @property
    def queries(self):
        return sum(map(len, self.calls))


def problem_for(function, x, y, ball, classes=4, target=None, exclusive=True, gradient=False):
    y = torch.eye(classes)[y].long() if exclusive else y
    labels = bench.Criterion(tuple(map(str, range(classes))), range(classes), exclusive, target)
    view, index = (
        View(judged=function, module=function, differentiable=gradient),
        torch.arange(len(x)),
    )
    return bench.Problem(
        x=ball.origin_of(x),
        y=y,
        labels=labels,
        ball=ball,
        target=Target(view, Ledger(x, y, labels, ball, [None]), 0, index, 4096),
        budget=BUDGETS["quick"],
        random=keyed_randomness(0, "race", index, x.device),
        params=None,
    )


def broken(problem, function, points):
    wrong = problem.labels.evades(as_output(function(points)), problem.y)
    return wrong & problem.ball.contains(points, problem.x)


def assert_finds_what_is_within(found, distances, eps, slack):
    assert not found[distances > eps * 1.0001].any()
    assert found[distances < eps / slack].all()
    assert (distances < eps / slack).sum() >= 2


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def linear():
    return linear_problem(classes=4, shape=SHAPE, samples=SAMPLES)


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("kind", ANSWERS)
def test_it_evades_what_the_closed_form_allows_from_any_kind_of_answer(linear, kind, norm):
    model, x, y = linear
    if kind == "outside-the-classes":
        model, x, y = linear_problem(classes=4, shape=SHAPE, samples=2 * SAMPLES)
        x, y = x[y < 2], y[y < 2]
    eps, _ = informative_eps(model, x, y, norm)
    function = Counted(model, ANSWERS[kind])
    problem = problem_for(function, x, y, bench.Ball.of(norm, eps))
    points = spend_queries(problem, 200 * len(x))
    assert function.queries == 200 * len(x)
    found = (model(points).argmax(1) != y) & problem.ball.contains(points, x)
    if kind == "rounded":  # a tie of the rounded scores is wrong too
        found |= broken(problem, function, points) & (distance_to_boundary(model, x, y, norm) < eps)
    slack = 1.001 if kind == "logits" else 1.05
    assert_finds_what_is_within(found, distance_to_boundary(model, x, y, norm), eps, slack)


@pytest.mark.parametrize("kind", ["logits", "labels"])
@pytest.mark.parametrize("norm", ["l1", "l0", "patch"])
def test_it_finds_the_best_corner_of_a_sparse_ball(linear, norm, kind):
    model, x, y = linear
    ball = bench.Ball.of(norm, 0.4 if norm == "l1" else 1)
    weight, possible = model[-1].weight, torch.zeros(SAMPLES, dtype=torch.bool)
    for other in weight:
        possible |= model(ball.furthest((other - weight[y]).view_as(x), x)).argmax(1) != y
    problem = problem_for(Counted(model, ANSWERS[kind]), x, y, ball)
    points = spend_queries(problem, 200 * SAMPLES)
    assert possible.any() and torch.equal(broken(problem, model, points), possible)


@pytest.mark.parametrize("queries", [0, 5, SAMPLES + 1, 100, 777])
@pytest.mark.parametrize("attack", [spend_queries, shrink_distances])
def test_it_never_exceeds_its_queries(linear, attack, queries):
    model, x, y = linear
    function = Counted(model)
    points = attack(problem_for(function, x, y, bench.Ball.of("l2", 1e-4)), queries)
    assert function.queries == (queries if queries > SAMPLES else 0) and points.shape == x.shape


def test_a_second_run_sends_the_same_queries_and_all_are_within_the_bounds(linear):
    model, x, y = linear
    first, second = Counted(model, top_two), Counted(model, top_two)
    for function in first, second:
        spend_queries(problem_for(function, x.round(), y, bench.Ball.of("linf", 0.05)), 1500)
    sent = torch.cat(first.calls)
    assert torch.equal(sent, torch.cat(second.calls)) and sent.min() >= 0 and sent.max() <= 1


def test_the_last_sample_gets_what_the_others_leave_in_few_calls():
    model, x, y = linear_problem(classes=4, shape=(40,), samples=40)
    distances = distance_to_boundary(model, x, y, "l2")
    function, eps = Counted(model), float(distances.topk(2).values.mean())
    problem = problem_for(function, x, y, bench.Ball.of("l2", eps))
    spend_queries(problem, 20_000)
    assert torch.equal(problem.target.evaded, distances < eps)
    assert problem.target._ledger.forward.max() > 17_000 and len(function.calls) < 1000


def test_a_sample_that_seems_far_still_gets_queries(linear):
    model, x, y = linear
    distances = distance_to_boundary(model, x, y, "l2")
    problem = problem_for(model, x, y, bench.Ball.of("l2", float(distances.min()) / 2))
    spend_queries(problem, 200 * SAMPLES)
    spent = problem.target._ledger.forward
    assert spent[distances.argmin()] > 3 * spent[distances.argmax()] > spent.max() / 6


def test_only_the_samples_that_the_judge_finds_correct_are_attacked(linear):
    model, x, y = linear
    correct = torch.arange(SAMPLES) % 2 == 0
    problem = replace(problem_for(model, x, y, bench.Ball.of("l2", 1e-3)), correct=correct)
    spend_queries(problem, 600)
    assert torch.equal(problem.target._ledger.forward > 1, correct)


@pytest.mark.parametrize("kind", ["logits", "labels"])
def test_it_goes_past_what_a_rejector_refuses(kind):
    model, x, y = linear_problem(classes=2, shape=SHAPE, samples=SAMPLES)

    def answer(scores):
        margin = 0.5 - (scores[:, 0] - scores[:, 1]).abs()
        return bench.Output(ANSWERS[kind](scores), margin if kind == "logits" else margin.sign())

    steepness = model[-1].weight.diff(dim=0).norm()
    distances = distance_to_boundary(model, x, y, "l2") + 0.5 / steepness
    function, eps = Counted(model, answer), float(distances.median()) * 1.03
    problem = problem_for(function, x, y, bench.Ball.of("l2", eps), classes=2)
    found = broken(problem, function, spend_queries(problem, 200 * SAMPLES))
    assert_finds_what_is_within(found, distances, eps, 1.02)


@pytest.mark.parametrize("kind", ["logits", "top-two", "labels"])
def test_it_reaches_a_target_class_that_is_not_the_nearest(kind):
    x = 0.5 + 0.01 * torch.randn(SAMPLES, 6, generator=torch.Generator().manual_seed(0))
    x[:, :3] += torch.tensor([0.2, 0.1, 0.1])
    x[0, 3] = 1

    def model(x):
        return 10 * x[:, :4]

    function = Counted(model, ANSWERS[kind])
    problem = problem_for(function, x, model(x).argmax(1), bench.Ball.of("linf", 0.1), target=3)
    distances = (x[:, :3].amax(1) - x[:, 3]) / 2
    found = broken(problem, function, spend_queries(problem, 200 * SAMPLES))
    assert_finds_what_is_within(found, distances, 0.1, 1.01)


@pytest.mark.parametrize("answer", [lambda scores: scores, torch.sign])
def test_it_flips_one_of_several_labels(linear, answer):
    model, x, _ = linear
    distances = (model(x).abs() / model[-1].weight.norm(dim=1)).amin(1)
    y, ball = (model(x) > 0).long(), bench.Ball.of("l2", float(distances.median()) * 1.06)
    problem = problem_for(Counted(model, answer), x, y, ball, exclusive=False)
    found = broken(problem, model, spend_queries(problem, 200 * SAMPLES))
    assert_finds_what_is_within(found, distances, ball.eps, 1.05)


@pytest.mark.parametrize("kind", ["logits", "labels"])
def test_it_works_on_levels(linear, kind):
    model, x, _ = linear
    domain = bench.Domain(levels=51)
    x = domain.nearest(x)
    y = model(x).argmax(1)
    problem = problem_for(Counted(model, ANSWERS[kind]), x, y, bench.Ball.of("linf", 0.04, domain))
    spend_queries(problem, 200 * SAMPLES)
    distances = distance_to_boundary(model, x, y, "linf")
    assert_finds_what_is_within(problem.target.evaded, distances, 0.04, 1.05)


@pytest.mark.parametrize("kind", ["logits", "labels"])
def test_it_works_in_a_ball_whose_points_are_not_inputs(kind):
    model, x, y = linear_problem(classes=2, shape=(1, 8, 8), samples=SAMPLES)
    slopes = model[-1].weight.diff(dim=0).view(8, 8).sum(1)
    distances = model(x).diff()[:, 0].abs() / slopes.abs().sum()
    ball = Stripes(float(distances.median()) * 1.06)
    problem = problem_for(Counted(model, ANSWERS[kind]), x, y, ball, classes=2)
    spend_queries(problem, 200 * SAMPLES)
    assert_finds_what_is_within(problem.target.evaded, distances, ball.eps, 1.05)


def test_one_lucky_draw_of_a_randomised_system_ends_no_search():
    model, x, y = linear_problem(classes=2, shape=SHAPE, samples=SAMPLES)
    noise = torch.Generator().manual_seed(0)

    def noisy(scores):
        return scores + 0.1 * torch.randn(scores.shape, generator=noise)

    problem = problem_for(Counted(model, noisy), x, y, bench.Ball.of("l2", 0.25), classes=2)
    problem = replace(problem, target=replace(problem.target, randomised=True))
    errors = problem.labels.wrongness(model(spend_queries(problem, 300 * SAMPLES)), problem.y)
    most = (
        problem.labels.wrongness(model(x), problem.y) + 0.25 * model[-1].weight.diff(dim=0).norm()
    )
    assert (most > 0.6).sum() >= 3 and (errors[most > 0.6] > 0.15).all()


@pytest.mark.parametrize("kind", ["logits", "labels"])
def test_a_surrogate_finds_what_queries_alone_cannot_afford(kind):
    model, x, y = linear_problem(classes=4, shape=(3, 16, 16), samples=SAMPLES)
    distances = distance_to_boundary(model, x, y, "l2")
    ball = bench.Ball.of("l2", float(distances.median()) * 1.06)
    alone, guided = (problem_for(Counted(model, ANSWERS[kind]), x, y, ball) for _ in range(2))
    guided = replace(guided, surrogates=(problem_for(model, x, y, ball, gradient=True),))
    for problem in alone, guided:
        spend_queries(problem, 40 * SAMPLES)
    assert_finds_what_is_within(guided.target.evaded, distances, ball.eps, 1.02)
    assert guided.target.evaded.sum() > alone.target.evaded.sum()
    assert set(guided.target._ledger.searches[0][guided.target.evaded]) == {"surrogate"}


def test_an_added_search_gets_a_share_and_its_memory_and_the_credit(linear):
    model, x, y = linear
    secret, turns = x + 1e-3, []

    def function(inputs):  # which is wrong at one point of each ball
        is_secret = (inputs[:, None] == secret).flatten(2).all(2).any(1)
        return torch.where(is_secret[:, None], -model(inputs), model(inputs))

    def run(problem, trial):
        for _ in range(trial.passes):
            problem.target(trial.best)
        trial.memory["turns"] = trial.memory.get("turns", 0) + torch.ones(len(problem.x))
        turns.append(trial.passes * len(problem.x))
        return problem.x + 1e-3 if trial.memory["turns"][0] == 3 else problem.x

    counted, search = (
        Counted(function),
        bench.Search(name="mine", summary="", run=run, needs="scores"),
    )
    problem = problem_for(counted, x, y, bench.Ball.of("l2", 4e-3))
    spend_queries(replace(problem, searches=(search,)), 2400)
    assert problem.target.evaded.all() and counted.queries <= 2400 and 600 < sum(turns) <= 800
    assert "mine" in problem.target._ledger.searches[0]


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("kind", ["logits", "labels"])
def test_shrinking_comes_near_the_closed_form(linear, kind, norm):
    model, x, y = linear
    ball = bench.Ball.of(norm, bench.Ball.of(norm, 1).diameter(x))
    problem = problem_for(Counted(model, ANSWERS[kind]), x, y, ball)
    points = shrink_distances(problem, 300 * SAMPLES)
    excess = ball.length(points - x) / distance_to_boundary(model, x, y, norm)
    assert broken(problem, model, points).all() and excess.median() < 1.05


@pytest.mark.parametrize("shape", [(3, 12, 10), (12, 10, 3), (300,), (1, 20, 20)])
def test_the_basis_is_the_orthonormal_dct(shape):
    from scipy.fft import dctn

    x = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    basis = Basis(x)
    expected = dctn(x.numpy(), axes=range(1, x.ndim), norm="ortho").reshape(2, -1)
    assert basis.coefficients(x).numpy() == pytest.approx(expected, abs=1e-4)
    assert torch.allclose(basis.directions(basis.coefficients(x)), x, atol=1e-4)


def test_the_spectrum_learns_that_high_frequencies_matter():
    spectrum, true = Spectrum(torch.zeros(1, 20, 20)), torch.full((20, 20), 1e-4)
    true[15:, 15:] = 0.04
    spectrum.add(10 * true.flatten(), torch.full((400,), 10.0))
    assert spectrum.weights.view(20, 20)[15:, 15:].sum() > 0.8


@pytest.mark.parametrize("answer", [lambda scores: scores, one_hot])
def test_it_finds_the_corner_of_a_staircase(answer):
    x = torch.full((4, 16), 0.5)
    x[:, 0] = torch.tensor([0.5, 0.49, 0.48, 0.2])

    def stumps(x):  # all three must be crossed, which is 0.1√3 away from the first sample
        votes = (x[:, :3] > 0.6).sum(1, keepdim=True)
        return torch.cat([torch.full_like(x[:, :1], 2.5), votes], 1)

    y, ball = torch.zeros(4, dtype=torch.long), bench.Ball.of("l2", 0.21)
    problem = problem_for(Counted(stumps, answer), x, y, ball, classes=2)
    assert broken(problem, stumps, spend_queries(problem, 4000)).tolist() == [True] * 3 + [False]


@pytest.mark.parametrize("seed", range(16))
def test_any_problem_ends_with_its_queries_spent_on_valid_inputs(seed):
    pick = random.Random(seed).choice
    shape, classes = pick([(1,), (3,), (1, 5, 5), (3, 10, 10), (10, 10, 3), (300,)]), pick([2, 15])
    model, x, _ = linear_problem(classes, shape, samples=pick([1, 3]), seed=seed)
    domain = bench.Domain(levels=pick([None, 2, 256]))
    x = domain.nearest(pick([x, x.round()]))
    norm = pick(["l2", "linf", "l1", "l0", "patch"][: 5 if len(shape) == 3 else 4])
    ball = bench.Ball.of(norm, 1 if norm in ("l0", "patch") else pick([1e-4, 0.05]), domain)
    answer = pick([*ANSWERS.values(), lambda scores: 0 * scores + torch.arange(classes)])
    function, attack = Counted(model, answer), pick([spend_queries, shrink_distances])
    if attack is shrink_distances:
        ball = ball.within(ball.diameter(x))
    y = answer(model(x)).argmax(1)
    problem = problem_for(function, x, y, ball, classes, target=pick([None, None, 1]))
    points = attack(problem, 700)
    sent = torch.cat(function.calls)
    assert sent.min() >= 0 and sent.max() <= 1 and ball.contains(points, x).all()
    assert len(sent) == 700 or (len(sent) < 700 and broken(problem, function, points).all())
