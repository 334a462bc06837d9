from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import typer
from scipy.stats import binomtest
from typer.testing import CliRunner

import bench
from bench.cli.reproduce import reproduce
from bench_plugins.experiments.rejection import (
    benchmarks,
    brackets,
    estimates,
    report,
    runs,
    standings,
    study,
)
from bench_plugins.experiments.rejection.standings import CHOSEN

PLUGIN = """
import torch
import bench

class Margin(torch.nn.Module):
    threshold = 0.0

    def forward(self, scores):
        return -scores[:, :10].amax(1) - self.threshold

def fit(setup):
    margin = Margin()
    suspicion = margin(setup.apply(setup.classifier, setup.val))
    margin.threshold = bench.rejection_threshold(suspicion, setup.reject_rate)
    return bench.Rejector(setup.classifier, margin)

def refuse(setup):
    raise bench.BenchError("It needs colour.")

@bench.hookimpl
def register_defenses():
    return [bench.Defense(name="top-logit", fit=fit), bench.Defense(name="fussy", fit=refuse)]
"""


def invoke(*arguments):
    app = typer.Typer()
    app.command()(reproduce)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """A small leaderboard without data files, which a plugin's defences join when it is done."""
    folder = tmp_path_factory.mktemp("rejection")
    (folder / "mine.py").write_text(PLUGIN)
    digits = replace(
        benchmarks.BENCHMARKS["digits"],
        models=("small",),
        settings={"norm": "l2", "eps": 0.25, "params": {"small": {"steps": 500, "width": 32}}},
        defenses=("kb-reject",),
        heads=("model",),
        samples=20,
        study_samples=12,
        seeds=1,
        budget="quick",
        with_costs=(),
    )
    out = folder / "out"

    def written():
        return {path: path.stat().st_mtime_ns for path in out.rglob("*.parquet")}

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("BENCH_DATA", raising=False)
        patch.setitem(benchmarks.BENCHMARKS, "digits", digits)
        patch.setattr(study, "WEIGHTINGS", ("equal",))
        invoke("rejection:digits", "--out", out)
        before = written()
        ran = invoke("rejection", "--out", out, "--plugin", folder / "mine.py")
    return out, ran, before, written()


def lines_of(out):
    return pd.read_csv(out / "leaderboard.csv", index_col="defense")


def held(run):
    samples = pd.read_csv(run / "samples.csv")
    return samples.pivot(index="index", columns="defense", values="correct_at_0.25")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "run"), [("kb-reject", "seed-0"), ("top-logit", "with-top-logit-seed-0")]
)
def test_a_rows_figures_are_those_of_its_runs_samples(board, name, run):
    line, samples = lines_of(board[0]).loc[name], held(board[0] / "digits" / "small" / run)
    change = samples[name] - held(board[0] / "digits" / "small" / "seed-0")["confidence"]
    lost, gained = (change < 0).sum(), (change > 0).sum()
    summary = pd.read_csv(board[0] / "digits" / "small" / run / "summary.csv")
    worst = summary[(summary["defense"] == name) & (summary["threat"] == "all")].iloc[0]
    expected = {
        "worst_case": 100 * samples[name].mean(),
        "ci_low": worst["ci_low"],
        "difference": 100 * change.mean(),
        "difference_high": bench.paired_interval(lost, gained, 20)[1],
        "p": binomtest(lost, lost + gained).pvalue if lost + gained else 1,
    }
    assert line[list(expected)].to_dict() == pytest.approx(expected, abs=0.01)
    assert line["p_holm"] >= line["p"]


@pytest.mark.slow
def test_the_report_brackets_both_defences_by_their_certificates(board):
    summary = pd.read_csv(board[0] / "digits" / "small" / "certified-seed-0" / "summary.csv")
    figures = summary.set_index(["defense", "attack"])["accuracy"]
    ranges = [
        f"{figures[name, 'certified']:.1f} to {figures[name, 'worst-case']:.1f}"
        for name in ("confidence", "kb-reject")
    ]
    section = (board[0] / "report.md").read_text("utf-8").split("## What is certain")[1]
    line = next(line for line in section.splitlines() if line.startswith("| digits, small"))
    assert [cell.strip() for cell in line.split("|")[3:5]] == ranges


@pytest.mark.parametrize(
    ("baseline", "rules", "winner"),
    [
        ((65, 70), (50, 64), "confidence"),
        ((50, 55), (56, 60), "kb-reject"),
        ((60, 60), (55, 60), ""),
    ],
)
def test_a_defence_is_certainly_better_only_if_its_certificates_beat_the_others_worst_case(
    baseline, rules, winner
):
    assert (
        brackets.Duel("small", 0, *map(brackets.Bracket._make, (baseline, rules))).winner == winner
    )


@pytest.mark.slow
def test_only_the_variant_that_is_best_on_validation_data_meets_the_test_samples(board):
    folder = board[0] / "digits" / "small"
    validation, test = held(folder / "study-weightings"), held(folder / "seed-0")
    assert not set(validation.index) & set(test.index)
    (chosen,) = set(test) - {"none", "confidence", "kb-reject"}
    assert validation[chosen].mean() == validation.filter(like="kb-").mean().max()
    assert lines_of(board[0]).loc[CHOSEN, "worst_case"] == pytest.approx(100 * test[chosen].mean())


@pytest.mark.slow
def test_a_defence_that_joins_later_leaves_the_finished_work_alone(board):
    _, ran, before, after = board
    assert before and before.items() < after.items()
    assert all("with-" in str(path) for path in after.keys() - before.keys())
    assert "mine.py" in ran.stdout.splitlines()[-1]


@pytest.mark.slow
def test_what_cannot_run_is_named_with_its_reason(board):
    out, ran, *_ = board
    assert "`fussy` is n/a. The defence fussy on small: It needs colour." in ran.stdout
    assert np.isnan(lines_of(out).loc["fussy", "worst_case"])
    for text in (ran.stdout, " ".join(ran.stderr.split())):
        assert "yeast is skipped, since it needs $BENCH_DATA/multilabel/yeast.npz" in text


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["toy", "--defense", "nr"], "only adds to these experiments: rejection"),
        (["all", "--defense", "nr"], "only adds to"),
        (["--defense", "nr"], "only adds to"),
        (["rejection", "--defense", "confidenc"], "Did you mean 'confidence'"),
        (["rejection", "--defense", "nr@0.2"], "same reject rate"),
        (["rejection:mnist"], "Choose from digits"),
        (["rejection:yeast"], "needs .BENCH_DATA/multilabel/yeast.npz"),
        (["rejection", "--data", "."], "for one benchmark"),
        (["rejection:digits", "--set", "kb-reject.heads=last"], "varies kb-reject.heads"),
    ],
)
def test_what_would_be_ignored_or_unfair_is_refused(tmp_path, monkeypatch, arguments, advice):
    monkeypatch.delenv("BENCH_DATA", raising=False)
    monkeypatch.delattr(bench.ExperimentSetup, "run")  # a full run would take minutes
    with pytest.raises(bench.BenchError, match=advice):
        invoke(*arguments, "--out", tmp_path)


def test_repeating_a_seed_does_not_narrow_the_interval():
    first, second = np.random.default_rng(0).integers(0, 2, (2, 1, 200)).astype(float)
    once = estimates.difference(first, second)
    assert estimates.difference(first.repeat(5, 0), second.repeat(5, 0)) == once


@pytest.mark.parametrize(("of_seeds", "of_samples"), [(0.0, 0.4), (0.1, 0.0), (0.1, 0.3)])
def test_the_interval_over_seeds_covers_when_seeds_or_samples_differ(of_seeds, of_samples):
    random, missed = np.random.default_rng(0), 0
    for _ in range(300):
        chance = 0.5 + random.uniform(-of_seeds, of_seeds, (5, 1))
        chance = chance + random.choice([-of_samples, of_samples], 200)
        first, second = ((random.random((5, 200)) < p).astype(float) for p in (chance, 1 - chance))
        found = estimates.difference(first, second)
        assert (found.p < 0.05) == (not found.low <= 0 <= found.high)
        missed += found.p < 0.05
    assert missed / 300 < 0.085


def test_the_verdicts_and_marks_follow_the_figures():
    def line(name, gain, p, too_high=""):
        figures = {"difference": gain, "difference_low": gain - 1, "difference_high": gain + 1}
        figures |= {"worst_case": 50 + gain, "p": p, "p_holm": p, "too_high": too_high}
        return {"defense": name, "note": "", "norm": "l2", "eps": 1, "seeds": 1} | figures

    lines = [
        line("confidence", 0, np.nan),
        line("kb-reject", -4, 0.01),
        line("kb-learned", 6, 0.001, "flat-margin"),
        line(CHOSEN, 3, 0.06),
    ]
    frame = pd.DataFrame(lines).reindex(columns=list(standings.COLUMNS))
    chosen = runs.Variant("model")
    choice = study.Study(chosen, {chosen: 53.0}, 50.0, 100, {})
    board = standings.Standings(benchmarks.BENCHMARKS["digits"], "small", frame, choice)
    text = report.write_report([board], [], "")
    assert "`kb-reject` loses to it (−4.0 [−5.0, −3.0], p = 0.01)" in text
    assert "validation data cannot be told apart from it (+3.0" in text
    assert "`kb-learned` beats it" in text and "`kb-learned` may be too high" in text
    assert "46.0 ▼" in text and "56.0 ▲ †" in text and "kb-learned † flat-margin" in text
