"""What a minimal attack's distances give, against the closed form of a linear model."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
import toy_minimal
from linear_toys import codes, distance_to_boundary, figure, linear_problem
from scipy.stats import quantile_test
from torch import nn

import bench
from bench.evidence.statistics import median, median_interval

MODEL, X, RIGHT = linear_problem()
Y = torch.cat([(RIGHT[:3] + 1) % 5, RIGHT[3:]])
EXACT = (distance_to_boundary(MODEL, X, RIGHT, "l2") * (Y == RIGHT)).numpy()
RADII = [0.02, 0.05, 0.1]


def evaluate(model=MODEL, y=Y, **settings):
    usual = {"plugin": toy_minimal.__file__, "attack": "exact", "budget": "quick"}
    return bench.evaluate(model, X, y, **usual | settings)


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    return evaluate(certify=True, out=tmp_path_factory.mktemp("run"))


@pytest.mark.slow
def test_the_median_counts_clean_mistakes_as_zero_and_lies_above_the_certified_one(certified):
    exact = np.sort(EXACT)[29]
    assert 0.98 * exact < figure(certified, "certified", "median") < exact
    assert exact <= figure(certified, column="median") < 1.002 * exact
    assert f"{figure(certified, column='median'):.4g}" in str(certified)
    assert not certified.failed and not certified.diagnostics


@pytest.mark.slow
def test_the_curves_bracket_the_exact_one_at_every_line(certified):
    curve = pd.read_csv(certified.folder / "curve.csv")
    pd.testing.assert_frame_equal(curve, certified.curve, check_dtype=False)

    def exact(stretch):
        return np.array([100 * (eps < stretch * EXACT).mean() for eps in curve.eps])

    bounds = [exact(0.98), curve.certified, exact(1), curve.worst_case, exact(1.002)]
    assert (np.diff(bounds, axis=0) > -1e-9).all()
    assert (curve.worst_case.iloc[[0, -1]] == [95, 0]).all()
    assert (certified.folder / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_one_search_gives_the_worst_case_at_every_radius():
    result = evaluate(eps=RADII)
    for eps in RADII:
        assert figure(result, eps=eps) == pytest.approx(100 * (eps < EXACT).mean())
        assert result.curve.set_index("eps").worst_case[eps] == figure(result, eps=eps)
    assert set(result.records.eps) == {0, np.inf}
    assert not result.diagnostics


def test_samples_without_an_evasion_count_as_infinite_and_put_the_figure_in_doubt():
    result = evaluate(attack="idle")
    assert figure(result, column="median") == np.inf
    assert figure(result, column="correct") == 57
    assert codes(result) == {"flat-in-eps"}


def test_a_curve_that_another_attack_undercuts_is_in_doubt():
    result = evaluate(attack="exact,bounded", eps=0.1, params={"exact": {"by": 1.5}})
    assert codes(result) == {"not-converged"}
    assert figure(result, eps=0.1) == pytest.approx(100 * (EXACT > 0.1).mean())


def test_a_blind_attack_and_its_transfer_have_columns_but_give_no_worst_case():
    result = evaluate(attack="blind", surrogate=copy.deepcopy(MODEL), eps=0.05)
    for threat in ("white-box", "transfer"):
        accuracy = figure(result, "blind", threat=threat, eps=0.05)
        assert accuracy == pytest.approx(100 * (EXACT > 0.05).mean())
        own = figure(result, "blind", "median", threat=threat, eps=np.inf)
        assert own == pytest.approx(np.sort(EXACT)[29], rel=0.002)
    assert "--attack minimal" in figure(result, column="note", eps=np.inf)
    assert result.curve.empty and not result.failed


def test_a_randomised_row_has_no_curve_and_says_why():
    class Noisy(nn.Module):
        def forward(self, scores):
            return scores + 0.01 * torch.randn_like(scores)

    result = evaluate(nn.Sequential(MODEL, Noisy()), draws=2)
    assert "[n/a] exact, median distance: it is randomised" in str(result)
    assert result.curve.empty and not result.failed


@pytest.mark.parametrize("multi_label", [False, True])
def test_under_a_target_a_clean_mistake_is_lost_in_every_cell(multi_label):
    with torch.no_grad():
        scores, weight = MODEL(X), MODEL[-1].weight
    if multi_label:
        y = (scores > 0).long()
        y[:9, 0] = 1 - y[:9, 0]
        kept, right = y[:, 2] == 0, (y == (scores > 0)).all(1)
        exact = -scores[:, 2] / weight[2].norm()
    else:
        y, kept, right = Y, Y != 2, Y == RIGHT
    result = evaluate(y=y, target=2, eps=0.05, attack="bounded,blind,exact", bounds=(-9, 9))
    samples = result.samples
    assert samples["index"].tolist() == kept.nonzero().flatten().tolist()
    assert (samples.clean == "correct").tolist() == right[kept].tolist()
    assert (samples.evaded_at[samples.clean == "evaded"] != 0).any()
    holds = (samples.clean == "correct") & ~(samples.evaded_at <= 0.05)
    if multi_label:
        assert holds.tolist() == (right & (exact > 0.05))[kept].tolist()
    for attack in ("worst-case", "bounded", "blind"):
        assert figure(result, attack, eps=0.05) == pytest.approx(100 * holds.mean())
    assert f"samples of that class ({int((~kept).sum())}) are left out" in result.report.caption


@pytest.mark.parametrize("count", [6, 7, 20, 101, 500])
def test_the_median_and_its_interval_are_order_statistics(count):
    distances = np.random.default_rng(count).exponential(size=count)
    assert median(distances) == np.quantile(distances, 0.5, method="lower")
    assert median_interval(distances) == tuple(quantile_test(distances).confidence_interval())


def test_five_samples_do_not_bound_the_median():
    assert median_interval(np.arange(1.0, 6)) == (0, np.inf)
