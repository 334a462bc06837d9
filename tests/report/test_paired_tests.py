"""Paired tests between rows, against scipy and exact enumeration."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import toy_minimal
from linear_toys import linear_problem
from scipy.stats import binomtest, multinomial, ttest_rel

import bench
from bench.evidence.paired_change import Change
from bench.report.markup import latex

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


def as_defenses(runs, models, defenses):
    """Made-up rows, which take their records from each of the runs in turn."""
    names = [(model, defense) for model in models for defense in ("none", *defenses)]
    records, rows = [], []
    for place, (model, defense) in enumerate(names):
        records.append(runs[place % len(runs)].records.assign(model=model, defense=defense))
        rate = float(defense.partition("@")[2]) if "@" in defense else None
        own = {"model": model, "defense": defense, "title": f"{model} ({defense})"}
        own |= {"family": model, "reject_rate": rate, "rejects": defense != "none"}
        rows.append(runs[0].manifest.rows[0].model_copy(update=own))
    manifest = runs[0].manifest.model_copy(update={"rows": rows})
    return replace(runs[0], records=pd.concat(records, ignore_index=True), manifest=manifest)


def held(result, model, defense):
    own = result.samples.query("model == @model and defense == @defense")
    return ((own.clean == "correct") & ~(own.evaded_at <= 0.1)).to_numpy()


def test_pairs_has_each_pair_of_one_model_or_one_defence_with_holms_p(runs):
    result = as_defenses(runs, "ab", ["x", "y"])
    pairs = result.pairs
    assert len(pairs) == 2 * 3 + 3
    for line in pairs.itertuples():
        first, second = held(result, *line[1:3]), held(result, *line[3:5])
        changed, gained = int((first != second).sum()), int((second > first).sum())
        assert line.difference == pytest.approx(100 * (second.mean() - first.mean()))
        assert line.p_uncorrected == pytest.approx(
            binomtest(gained, changed).pvalue if changed else 1
        )
        assert line.ci_low <= line.difference <= line.ci_high
    assert pairs.p.min() == pytest.approx(min(1, 9 * pairs.p_uncorrected.min()))
    assert "Holm's correction for all 9 pairs" in result.report.caption


def test_a_sweep_is_compared_rate_by_rate_and_printed_at_its_middle_rate(runs):
    sweep = [f"{name}@{rate}" for name in "xyz" for rate in (0.05, 0.1, 0.2)]
    result = as_defenses(runs, "a", sweep)
    tested = {*zip(result.pairs.first_defense, result.pairs.second_defense, strict=True)}
    assert ("x@0.2", "z@0.2") in tested and ("x@0.1", "z@0.2") not in tested
    titles = [line.title for line in result.report.tables[-1].lines]
    assert titles == ["x@0.1 − none", "y@0.1 − x@0.1", "z@0.1 − x@0.1"]


def test_a_reference_that_comes_later_is_still_subtracted(runs):
    result = as_defenses(runs, "a", ["x", "y"])
    result.manifest.rows[1].rival = "y"
    line = result.report.tables[-1].lines[-1]
    expected = 100 * (held(result, "a", "x").mean() - held(result, "a", "y").mean())
    assert (line.title, line.figures[0].text) == ("x − y", f"{expected:.1f}".replace("-", "−"))


def test_seeds_that_agree_are_no_surer_than_one_run(runs):
    one = as_rows(runs)
    (alone,) = one.pairs.itertuples()
    (line,) = bench.Repeats(dict.fromkeys(range(5), one), None).pairs.itertuples()
    assert (line.ci_low, line.ci_high) == pytest.approx([alone.difference] * 2)
    assert (line.sample_ci_low, line.sample_ci_high) == (alone.ci_low, alone.ci_high)
    assert line.p == alone.p


def test_over_seeds_the_intervals_and_p_are_students(runs):
    seeds = [as_rows(order) for order in [runs] * 4 + [runs[::-1]]]
    repeats = bench.Repeats(dict(enumerate(seeds)), None)
    a, b = ([100 * held(run, model, "none").mean() for run in seeds] for model in "ab")
    expected, (line,) = ttest_rel(b, a), repeats.pairs.itertuples()
    assert (line.ci_low, line.ci_high) == pytest.approx(expected.confidence_interval())
    assert line.p >= expected.pvalue - 1e-12
    worst = repeats.summary.query("model == 'a' and attack == 'worst-case'").iloc[0]
    assert worst.accuracy == pytest.approx(np.mean(a))
    assert [worst.ci_low, worst.ci_high] == pytest.approx(
        ttest_rel(a, [0] * 5).confidence_interval()
    )


def test_latex_has_labels_the_best_defence_in_bold_and_remarks_only_as_comments(runs):
    result = as_defenses(runs, "a", ["x"])
    remarks = ["[masked-gradients] in /home/me\n\\end{document} " + "and so on " * 30]
    text = latex(replace(result.report, remarks=remarks))
    typeset = "\n".join(line for line in text.splitlines() if not line.startswith("%"))
    assert "% [masked-gradients]" in text
    assert not any(part in typeset for part in ("masked", "/home", "document", "so on", ".csv"))
    assert r"\label{tab:data-worst-case}" in typeset and "{tab:data-paired-defences}" in typeset
    best = max(100 * held(result, "a", defense).mean() for defense in ("none", "x"))
    table = typeset.split("tab:data-worst-case")[1].split(r"\end{table*}")[0]
    assert table.count(r"\textbf") == 1 and rf"\textbf{{{best:.1f}}}" in table
