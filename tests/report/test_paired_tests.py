"""Paired tests between models, against scipy and exact enumeration."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import toy_minimal
from linear_toys import linear_problem
from scipy.stats import binomtest, multinomial

import bench
from bench.evidence.paired_change import Change

SAMPLES = 16
COUNTS = [(lost, gained) for lost in range(17) for gained in range(17 - lost)]


@cache
def change(lost, gained):
    return Change(SAMPLES, lost, lost, gained).interval, Change(SAMPLES, lost, lost, gained).p_value


def test_p_is_mcnemars_and_the_interval_leaves_out_zero_just_where_it_is_small():
    for lost, gained in COUNTS[1:]:
        (low, high), p = change(lost, gained)
        assert p == pytest.approx(binomtest(lost, lost + gained).pvalue)
        assert (p < 0.05) == (not low <= 0 <= high)
        assert low <= 100 * (gained - lost) / SAMPLES <= high


def test_the_interval_holds_the_true_difference_at_least_95_times_in_100():
    low, high = np.array([change(*counts)[0] for counts in COUNTS]).T
    tables = [(*counts, SAMPLES - sum(counts)) for counts in COUNTS]
    for chances in np.random.default_rng(0).dirichlet([0.7] * 3, 100):
        true = 100 * (chances[1] - chances[0])
        assert (
            multinomial.pmf(tables, SAMPLES, chances)[(low <= true) & (true <= high)].sum() > 0.95
        )
    assert np.max(high - low) < 110  # and says something


@pytest.fixture(scope="module")
def runs():
    """Of two linear models, on the same samples."""
    model, x, y = linear_problem(samples=60)
    settings = {"plugin": toy_minimal.__file__, "budget": "quick", "attack": "exact", "eps": 0.1}
    first = bench.evaluate(model, x, y, **settings)
    list(model.parameters())[-1].data[0] += 2
    return first, bench.evaluate(model, x, y, **settings)


def as_rows(runs, **changes):
    named = dict(zip("abcdef", runs, strict=False))
    records = pd.concat([run.records.assign(model=name) for name, run in named.items()])
    rows = [runs[0].manifest.rows[0].model_copy(update={"model": n, "title": n}) for n in named]
    manifest = runs[0].manifest.model_copy(update={"rows": rows} | changes)
    return replace(runs[0], records=records.reset_index(drop=True), manifest=manifest)


@pytest.mark.parametrize("eps", [[0.1], []])
def test_two_models_are_compared_sample_by_sample_at_the_radius_or_by_distance(runs, eps):
    a, b = (run.samples.evaded_at.to_numpy() for run in runs)
    if eps:
        a, b = a > eps[0], b > eps[0]
    gained, lost = int((b > a).sum()), int((a > b).sum())
    assert gained != lost
    (line,) = as_rows(runs, eps=eps).report.tables[-1].lines
    difference, _, p = (figure.text.replace("−", "-") for figure in line.figures)
    assert line.title == "b − a"
    assert float(difference) == pytest.approx(100 * (gained - lost) / 60, abs=0.05)
    assert float(p) == pytest.approx(binomtest(lost, lost + gained).pvalue, rel=0.05)


def test_many_models_are_each_compared_with_the_first_and_one_with_none(runs):
    titles = [line.title for line in as_rows(runs * 3).report.tables[-1].lines]
    assert titles == [f"{name} − a" for name in "bcdef"]
    assert "Paired" not in str(runs[0])
