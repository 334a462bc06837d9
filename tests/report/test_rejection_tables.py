"""What a run with `answered`, `roc` and several reject rates writes, and what the gate holds."""

import pandas as pd
import pytest
import torch
from torch import nn

import bench
from bench.gate.check import check_run, update_baseline


def evaluate(out, **given):
    with bench.seeded(0):
        model, x = nn.Linear(6, 3), torch.rand(40, 6)
    model.weight.data *= 20
    model.bias.data = -model.weight.data.sum(1) / 2
    y = model(x).argmax(1)
    usual = {"defense": "confidence", "attack": "worst-case", "budget": "quick", "eps": 0.15}
    usual |= {"answer_within": 0.5, "exclusive": True, "quiet": True, "out": out}
    return bench.evaluate(model, x, y, x_val=x, y_val=y, **usual | given)


@pytest.mark.slow
def test_the_files_hold_the_figures_and_leave_with_them(tmp_path):
    result = evaluate(tmp_path, attack="worst-case,roc", reject_rate="0.1,0.3")
    assert {"roc.csv", "roc.png", "tradeoff.png"} <= {path.name for path in tmp_path.iterdir()}
    curve = pd.read_csv(tmp_path / "roc.csv")
    own = result.summary.query("defense == 'confidence@0.1' and attack == 'worst-case'")
    assert curve.query("threshold <= 0")["worst_case"].iloc[-1] == pytest.approx(
        own["accuracy"].item()
    )
    assert curve[["tpr", "fpr"]].iloc[[0, -1]].to_numpy().tolist() == [[0, 0], [1, 1]]
    latex = (tmp_path / "table.tex").read_text("utf-8")
    assert r"\label{tab:data-answered}" in latex and r"\label{tab:data-tpr}" in latex

    evaluate(tmp_path)
    assert not {"roc.csv", "roc.png", "tradeoff.png"} & {path.name for path in tmp_path.iterdir()}


def test_a_users_own_roc_file_is_not_replaced(tmp_path):
    (tmp_path / "roc.csv").write_text("mine")
    with pytest.raises(bench.BenchError, match=r"'roc\.csv' that bench did not write"):
        evaluate(tmp_path, attack="roc")
    assert (tmp_path / "roc.csv").read_text() == "mine"


@pytest.mark.slow
def test_the_gate_holds_answered_at_one_share_of_the_radius(tmp_path):
    run, baseline = tmp_path / "run", tmp_path / "baseline.json"
    evaluate(run)
    update_baseline(run, baseline, 1.5)
    assert not check_run(run, baseline, 1.5).failures
    evaluate(run, answer_within=0.1)
    with pytest.raises(bench.BenchError, match=r"--answer-within is 0\.1, not 0\.5"):
        check_run(run, baseline, 1.5)
    evaluate(run, answer_within=None)
    assert {one.figure for one in check_run(run, baseline, 1.5).failures} == {"answered, ε = 0.15"}
