"""Modules on tables, against exact distances and brute force."""

import numpy as np
import pytest
import torch
from claims import Lambda, labels_of
from loans import FEATURES, exact_distance, linear, loans
from random_tables import every_row, nearest_of, network_on, random_table, table_claim

import bench
from bench.data.tabular.feature import Feature
from bench.data.tabular.relation_reader import read_relation
from bench.search.judge.admission import certificates_of, inputs_of
from bench_plugins.certifiers import CROWN

pytestmark = pytest.mark.slow

NORMS = ["linf", "l2", "l1", "l0"]
LINEAR = linear().requires_grad_(False)
FIRST = torch.tensor([[1, 0]])


def judged(claim):
    """Which samples are certified, and which fall to the proposals as the judge takes them."""
    certified, points = certificates_of(CROWN.run, claim)
    scores = claim.model(inputs_of(points, claim.x, claim.ball)[0])
    return certified, claim.labels.wrongness(scores, claim.y) >= 0


@pytest.mark.parametrize("norm", NORMS)
def test_a_linear_model_is_certified_up_to_its_exact_distance_and_evaded_beyond(norm):
    rows = loans(12)
    exact = np.array([exact_distance(row, norm) for _, row in rows.iterrows()], np.float32)
    rows, exact = rows[np.isfinite(exact)], torch.from_numpy(exact[np.isfinite(exact)])
    data, labels = bench.dataset_from_frames(rows, features=FEATURES), labels_of(1, exclusive=False)
    given = LINEAR, data.test.inputs(), torch.tensor(rows[["granted"]].to_numpy()), data.domain
    assert judged(table_claim(*given, norm, 0.99 * exact, labels))[0].all()
    certified, evaded = judged(table_claim(*given, norm, 1.002 * exact, labels))
    assert not certified.any() and evaded.all() and len(evaded) > 6


@pytest.mark.parametrize("seed", range(6))
def test_a_network_is_certified_short_of_the_nearest_evasion_on_a_grid_and_never_at_it(seed):
    has_reals = seed % 3 > 0
    domain = random_table(seed, has_reals)
    rows = every_row(domain)
    model = network_on(rows, seed)
    right = model(rows).argmax(1) == 0
    x = rows[right][:: int(right.sum()) // 3][:3]
    for norm in NORMS:
        nearest = nearest_of(rows[~right], x, domain, norm).clamp_max(99)
        given = model, x, torch.eye(3).long()[[0] * len(x)], domain, norm
        assert judged(table_claim(*given, nearest))[0].tolist() == (nearest == 99).tolist()
        certified, evaded = judged(table_claim(*given, 0.9 * nearest))
        # Real features may evade between the points of the grid.
        assert (certified ^ evaded if has_reals else certified).all()


def with_a_hole(domain, at):
    """Right everywhere but within a thousandth of the ranges of the inputs `at`."""
    widths = torch.tensor(domain.bounds).diff()[:, 0].float()

    def scores(x):
        depth = (1 - 1000 * ((x - at) / widths).abs().sum(1, keepdim=True)).relu()
        return torch.cat([0.5 - depth, 0 * depth], 1)

    return Lambda(scores)


@pytest.mark.parametrize("seed", range(3))
def test_a_hole_at_one_row_is_never_certified(seed):
    domain = random_table(10 + seed)
    rows, random = every_row(domain), torch.Generator().manual_seed(seed)
    at, x = rows[len(rows) // 2], rows[torch.randperm(len(rows), generator=random)[:40]]
    model = with_a_hole(domain, at)
    for norm in NORMS:
        distance = nearest_of(at[None], x, domain, norm)
        near = (distance.isfinite() & (distance > 0)).nonzero()[:2, 0]
        given = model, x[near], FIRST.expand(2, -1), domain, norm, distance[near]
        assert not judged(table_claim(*given, branches=100))[0].any()


def lead(weights, bias):
    return Lambda(lambda x: x @ torch.tensor([weights, [0.0, 0.0]]).T + torch.tensor([bias, 0.0]))


@pytest.mark.parametrize(
    ("kind", "relation", "weights", "bias", "holds"),
    [
        ("integer", "a < 30", [-1.0, 0.0], 29.5, True),
        ("integer", "a <= 30", [-1.0, 0.0], 29.5, False),
        # 0.1 · 30 is above 3 in float64, and the judge lets it pass.
        ("integer", "0.1 * a <= 3", [-1.0, 0.0], 29.5, False),
        ("integer", "a != 30", [-1.0, 0.0], 30.5, False),
        ("integer", "2 * a <= 2 * b + 1", [-1.0, 1.0], 0.25, True),
        ("real", "2 * a <= 2 * b + 1", [-1.0, 1.0], 0.25, False),
        ("real", "a <= b", [-1.0, 1.0], 0.01, True),
        ("real", "a == b", [1.0, -1.0], 0.01, True),
        ("real", "a <= b or a >= 90", [-1.0, 1.0], 0.01, True),
        ("real", "a <= b or a >= 30", [-1.0, 1.0], 0.01, False),
    ],
)
def test_relations_count_exactly_as_far_as_the_judge_holds_to_them(
    kind, relation, weights, bias, holds
):
    features = Feature("a", kind, (0, 100)), Feature("b", kind, (0, 100))
    domain = bench.TableDomain(features=features, stated=(read_relation(relation, features),))
    x = torch.tensor([[20.0, 20.0]])
    certified, evaded = judged(table_claim(lead(weights, bias), x, FIRST, domain, "l2", 0.2))
    assert (bool(certified), bool(evaded)) == (holds, not holds)


def test_a_module_whose_large_terms_cancel_is_certified_up_to_its_rounding():
    features = Feature("a", "real", (1e6, 1e6 + 1e3)), Feature("b", "real", (0, 0.01))
    a = 1e6 + torch.linspace(300, 490, 20)
    x, model = torch.stack([a, 0 * a + 0.005], 1), lead([-0.0123, 7.7], 12306.11)
    domain = bench.TableDomain(features=features)
    certified, evaded = judged(table_claim(model, x, FIRST.expand(20, -1), domain, "linf", 0.104))
    assert certified.tolist() == (a < 1e6 + 395).tolist() == (~evaded).tolist()


def test_a_relation_with_a_missing_value_holds_nothing_back():
    features = Feature("a", "real", (0, 100)), Feature("b", "real", (0, 100), "stay", missing=True)
    domain = bench.TableDomain(features=features, stated=(read_relation("a <= b", features),))
    x = torch.tensor([[20.0, 25.0], [20.0, features[1].gap]])
    claim = table_claim(lead([-1.0, 0.0], 30.0), x, FIRST.expand(2, -1), domain, "linf", 0.2)
    assert [part.tolist() for part in judged(claim)] == [[True, False], [False, True]]


def test_a_case_that_the_budget_does_not_reach_leaves_the_sample_open():
    features = Feature("a", "integer", (0, 100)), Feature("b", "integer", (0, 100))
    stated = (read_relation("2 * a <= 2 * b + 1", features),)
    given = lead([-1.0, 1.0], 0.25), torch.tensor([[20.0, 20.0]]), FIRST
    given += (bench.TableDomain(features=features, stated=stated), "l2", 0.2)
    assert [bool(judged(table_claim(*given, branches=n))[0]) for n in (1, 3000)] == [False, True]
