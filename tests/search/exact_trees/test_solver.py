"""The program alone, on random trees, against every input of a grid."""

import os
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from random_tables import every_row, nearest_of, random_table
from scipy.optimize import OptimizeResult

import bench
from bench.data.tabular.feature import Feature
from bench.data.tabular.relation_reader import read_relation
from bench.search.judge.admission import admitted, inputs_of

NORMS = ["linf", "l2", "l1", "l0"]
SEEDS = range(int(os.environ.get("TREE_SEEDS", 6)))
"""Set it higher for a longer search for a fault."""


def random_trees(x, seed, labels=3, count=6, depth=3):
    """Their thresholds are values of the inputs `x`, and their whole leaves tie often."""
    random, nodes = np.random.default_rng(seed), []

    def grow(depth):
        at = len(nodes)
        nodes.append((0, np.inf, at, at))
        if depth and random.random() < 0.9:
            feature = random.integers(x.shape[1])
            edge = np.float32(random.choice(x[:, feature].unique()))
            edge = edge if random.random() < 0.5 else np.nextafter(edge, np.float32(-np.inf))
            nodes[at] = (feature, float(edge), grow(depth - 1), grow(depth - 1))
        return at

    roots = torch.tensor([grow(depth) for _ in range(count)])
    listed = torch.tensor(nodes, dtype=torch.float64)
    value = torch.from_numpy(random.integers(0, 2, (len(nodes), labels)) - 0.5).float()
    content = value.unique(dim=0, return_inverse=True)[1]  # some leaves are votes, or all
    return bench.Trees(
        roots=roots,
        feature=listed[:, 0].long(),
        threshold=listed[:, 1].float(),
        children=listed[:, 2:].long().contiguous(),
        value=value,
        content=torch.where(value[:, 0] <= seed // 2 % 3 - 1, -2 - content, content),
        doubt="",
    )


def answering(trees, seed):
    """The model, which has its own rule for ties."""
    labels = trees.value.shape[1]
    order = torch.from_numpy(np.random.default_rng(seed).permutation(labels))
    return lambda x: trees.scores(x.flatten(1)) + (order - 0.5) * 1e-3


def criterion(exclusive=True, target=None, count=3):
    return bench.Criterion(tuple("abc")[:count], tuple(range(count)), exclusive, target)


def solved(trees, model, x, y, labels, ball, branches=4000):
    """Which samples are certified, and which fall to the proposals as the judge takes them."""
    origin = ball.origin_of(x)
    ask = lambda points, rows: model(ball.inputs(points, x[rows]))  # noqa: E731
    found = bench.solve_trees(trees, ask, origin, y, labels, ball, branches)
    inputs, _ = inputs_of(admitted(found.proposals, origin, ball), x, ball)
    return found.certified, labels.wrongness(model(inputs), y) >= 0


def truths(scores, exclusive):
    return (scores == scores.amax(1, keepdim=True) if exclusive else scores > 0).long()


def radii_round(nearest, ball):
    """Just short of each distance, and at it."""
    whole = 1.0 if ball.norm == "linf" else 6.0
    at = nearest.clamp_max(whole)
    return (nearest - 1 if ball.counts else 0.9999 * nearest - 2e-6).clamp(0, whole), at


@pytest.mark.parametrize("seed", SEEDS)
def test_on_levels_it_certifies_short_of_the_nearest_evasion_and_finds_that(seed):
    domain = bench.Domain(((-1.0, 1.0), (0.0, 0.7)), levels=5, channels="first")
    steps = torch.tensor(list(product(range(5), repeat=6))).view(-1, 2, 3) / 4
    low, high = domain.limits(steps)
    every = domain.nearest(low + steps * (high - low))
    trees = random_trees(every.flatten(1), seed)
    model, labels = answering(trees, seed), criterion(seed % 3 < 2, 1 if seed % 2 else None)
    scores, x = model(every), every[seed::2500]
    y = truths(model(x), labels.exclusive)
    y[:, 2] -= (y[:, 2] + 1) * (seed % 6 == 2)  # a label that is not known
    x, y = (one[labels.wrongness(model(x), y) < 0] for one in (x, y))
    for norm in NORMS if len(x) else ():
        ball, nearest = bench.Ball.of(norm, 1, domain), []
        for one, its in zip(x, y, strict=True):
            wrong = every[labels.wrongness(scores, its.expand(len(every), -1)) >= 0]
            nearest.append(ball.length(wrong - one).min() if len(wrong) else np.inf)
        nearest = torch.tensor(nearest)
        short, at = radii_round(nearest, ball)
        assert solved(trees, model, x, y, labels, ball.within(short))[0].all()
        certified, evaded = solved(trees, model, x, y, labels, ball.within(at))
        assert evaded.tolist() == (~certified).tolist() == (nearest <= at).tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_on_a_table_it_keeps_to_directions_gaps_and_relations(seed):
    has_reals = seed % 2 > 0
    domain = random_table(seed // 2 + seed % 2 * 1000, has_reals)
    every = every_row(domain)
    trees = random_trees(every, seed, count=6)
    model, labels = answering(trees, seed), criterion()
    answers, x = model(every).argmax(1), every[:: len(every) // 3][:3]
    y = truths(model(x), True)
    for norm in NORMS:
        ball = bench.TableBall.around(bench.Ball.of(norm, 1), domain)
        pairs = zip(x.split(1), y.argmax(1), strict=True)
        nearest = torch.cat(
            [nearest_of(every[answers != k], one, domain, norm) for one, k in pairs]
        )
        short, at = radii_round(nearest, ball)
        certified, evaded = solved(trees, model, x, y, labels, ball.within(at))
        assert not (certified & (nearest <= at)).any()
        if not has_reals:  # between the grid's points there are nearer evasions
            assert evaded.tolist() == (nearest <= at).tolist()
            assert solved(trees, model, x, y, labels, ball.within(short))[0].all()


def stumps(thresholds, gains, base):
    """One for each input, which adds its gain to the second class above its threshold."""
    count = len(thresholds)
    leaves = count + torch.arange(2 * count + 1)
    value = torch.zeros(3 * count + 1, 2)
    value[count + 1 : 3 * count : 2, 1], value[-1, 1] = torch.tensor(gains), base
    return bench.Trees(
        roots=torch.tensor([*range(count), 3 * count]),
        feature=torch.cat([torch.arange(count), 0 * leaves]),
        threshold=torch.cat([torch.tensor(thresholds), torch.inf + leaves]),
        children=torch.cat([leaves[:-1].view(-1, 2), leaves[:, None].expand(-1, 2)]),
        value=value,
        doubt="",
    )


ZEROS, FIRST = torch.zeros(1, 2), torch.tensor([[1, 0]])
BOTH_NEEDED = stumps([0.25, 0.25], [1.0, 1.0], -1.5)


def outcome(trees, ball, model=None, x=ZEROS, **more):
    certified, evaded = solved(
        trees, model or trees.scores, x, FIRST, criterion(count=2), ball, **more
    )
    return "certified" if certified else "evaded" if evaded else "open"


@pytest.mark.parametrize(("norm", "distance"), [("linf", 0.25), ("l1", 0.5), ("l2", 0.125**0.5)])
def test_it_decides_on_both_sides_of_the_judges_slack(norm, distance):
    seen = set()
    for eps in distance * (1 - np.linspace(0, 4e-5, 21)):
        ball = bench.Ball.of(norm, float(eps))
        corner = BOTH_NEEDED.threshold[None, :2].nextafter(torch.ones(1))
        expected = "evaded" if ball.contains(corner, ZEROS) else "certified"
        assert outcome(BOTH_NEEDED, ball) == expected
        seen.add(expected)
    assert len(seen) == 2


@pytest.mark.parametrize("lead", [-1e-3, -1e-6, -1e-9, 0, 1e-9, 1e-6, 1e-3])
@pytest.mark.parametrize("size", [1e-4, 1.0, 1e4])
def test_near_a_tie_the_model_decides_and_not_the_solvers_tolerance(lead, size):
    trees = stumps([0.25, 0.25], [size, size], -2 * size + lead * size)

    def model(x):  # in float64
        second = size * ((x > 0.25).sum(1).double() - 2 + lead)
        return torch.stack([0 * second, second], 1)

    assert outcome(trees, bench.Ball.of("l1", 0.6), model) == ("certified", "evaded")[lead >= 0]


def test_a_sum_that_float32_rounds_across_a_tie_is_not_certified():
    gains = [2.0**24, 3.0, -(2.0**24), 0.0]
    trees = stumps([-1.0, 0.25, -1.0, 0.25], gains, -3.5)

    def model(x):  # 2²⁴ + 3 rounds to 2²⁴ + 4
        second = ((x[:, 1] > 0.25) * 3.0 + gains[0]) + gains[2] - 3.5
        return torch.stack([0 * second, second], 1)

    assert outcome(trees, bench.Ball.of("linf", 0.3), model, torch.zeros(1, 4)) == "evaded"


def test_a_change_that_only_a_relation_forces_is_paid_for_exactly_in_l2():
    features = Feature("gain", "real", (0, 1)), Feature("loss", "real", (0, 1))
    relation = read_relation("gain == 0 or loss == 0", features)
    domain = bench.TableDomain(features=features, stated=(relation,))
    trees, x = stumps([0.25, 2.0], [1.0, 0.0], -0.5), torch.tensor([[0.0, 0.6]])
    for eps, expected in ((0.6499, "certified"), (0.6501, "evaded")):
        assert (
            outcome(trees, bench.TableBall.around(bench.Ball.of("l2", eps), domain), x=x)
            == expected
        )


def test_a_sample_stays_open_if_its_budget_is_spent_or_the_solver_fails(monkeypatch):
    ball = bench.Ball.of("l1", 0.4)
    assert outcome(BOTH_NEEDED, ball) == "certified"
    assert outcome(BOTH_NEEDED, ball, branches=0.1) == "open"
    unread = OptimizeResult(x=None, status=2, message="(HiGHS Status 2: Model error)")
    monkeypatch.setattr("scipy.optimize.milp", lambda *_, **__: unread)
    assert outcome(BOTH_NEEDED, ball) == "open"


def test_trees_that_are_not_the_model_certify_nothing():
    ball = bench.Ball.of("linf", 0.3)
    with pytest.raises(bench.NotApplicable, match="clearly wrong"):
        outcome(BOTH_NEEDED, ball, lambda x: FIRST.expand(len(x), -1).float())
    unvouched = {name: one for name, one in vars(BOTH_NEEDED).items() if name != "doubt"}
    with pytest.raises(bench.NotApplicable, match="does not say"):
        outcome(bench.Trees(**unvouched), ball)
    # A threshold that is only known roughly widens what counts as a tie.
    late = lambda x: BOTH_NEEDED.scores(x) + torch.tensor([0, 0.55])  # noqa: E731
    assert outcome(replace(BOTH_NEEDED, error=0.6), bench.Ball.of("l0", 1), late) == "evaded"
