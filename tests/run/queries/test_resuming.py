"""A run with a limit keeps its answers, and continues only on the same model."""

import os

import numpy as np
import pytest
from counted_models import EXACT, SETTINGS, Counted, X, Y, labels, logits
from linear_toys import codes, figure
from plugin_command import bench_command

import bench
from bench.search.answer_log import RECENT_INPUTS


class Deployed(Counted):
    """What it does is set in the environment, where no hash sees it."""

    def __call__(self, x):
        if sum(map(len, self.batches)) >= float(os.environ.get("FAILS_AFTER", "inf")):
            raise {"kill": KeyboardInterrupt}.get(os.environ.get("HOW"), bench.Refused)("gone")
        return np.roll(super().__call__(x), int(os.environ.get("RETRAINED", "0")), -1)


def run(model, out, **settings):
    return bench.evaluate(model, X, Y, **SETTINGS | {"queries": 60, "out": out} | settings)


@pytest.fixture(scope="module")
def whole():
    model = Counted()
    return run(model, None), model.inputs


@pytest.mark.parametrize(("how", "after"), [("refuse", 120), ("kill", 700)])
def test_a_resume_sends_what_a_run_without_a_fault_would_have(
    tmp_path, monkeypatch, whole, how, after
):
    model = Deployed()
    monkeypatch.setenv("FAILS_AFTER", str(after))
    monkeypatch.setenv("HOW", how)
    if how == "kill":
        with pytest.raises(KeyboardInterrupt):
            run(model, tmp_path)
    else:
        assert run(model, tmp_path).failed
    before = len(model.inputs)
    monkeypatch.delenv("FAILS_AFTER")
    result = run(model, tmp_path)
    checks = np.arange(before, before + RECENT_INPUTS)
    assert np.array_equal(np.delete(model.inputs, checks, 0), whole[1])
    assert result.samples.equals(whole[0].samples) and not result.failed
    # The batch that was on its way at a kill may have arrived, so it counts.
    assert len(model.inputs) <= result.summary["forward"].sum() <= 1200
    assert how == "kill" or result.summary["forward"].sum() == len(model.inputs)


def test_a_failure_during_the_probes_loses_no_answer(tmp_path, monkeypatch, whole):
    model = Deployed()
    monkeypatch.setenv("FAILS_AFTER", "10")
    with pytest.raises(bench.BenchError, match="gone"):
        run(model, tmp_path)
    monkeypatch.delenv("FAILS_AFTER")
    assert run(model, tmp_path).summary["forward"].sum() == len(model.inputs)
    assert len(model.inputs) <= len(whole[1]) + RECENT_INPUTS


def test_what_was_found_before_a_failure_is_reported_and_fails_the_gate(tmp_path, monkeypatch):
    monkeypatch.setenv("FAILS_AFTER", "200")
    model = Deployed()
    result = run(model, tmp_path)
    assert result.failed and "cut-short" in codes(result)
    assert EXACT <= figure(result) < 100
    assert f"≤{figure(result):.1f}" in str(result)
    assert result.summary["forward"].sum() == len(model.inputs)
    assert bench_command("check", tmp_path, "--floor", "1").status == 1
    assert bench_command("check", tmp_path, "--baseline", tmp_path / "b", "--update").status == 2


def test_an_attack_that_never_began_gives_no_figure(tmp_path, monkeypatch):
    monkeypatch.setenv("FAILS_AFTER", "200")
    result = run(Deployed(), tmp_path, eps=[0.05, 0.3])
    assert figure(result, column="status", eps=0.3) == "n/a"


@pytest.mark.parametrize("function", [logits, labels])
def test_a_model_that_was_deployed_anew_is_noticed(tmp_path, monkeypatch, function):
    model = Deployed(lambda x: function(x) if function is logits else np.eye(4)[labels(x)] > 0)
    run(model, tmp_path, queries=20)
    monkeypatch.setenv("RETRAINED", "1")
    with pytest.raises(bench.BenchError, match=r"gave other answers.*--overwrite"):
        run(model, tmp_path, queries=20)


def test_the_gate_measures_anew_and_does_not_go_by_stored_answers(tmp_path, monkeypatch):
    """The model changes only where no answer is checked."""
    monkeypatch.chdir(tmp_path)
    np.savez("test.npz", x=X, y=Y)
    (tmp_path / "api.py").write_text(
        "import os\nfrom counted_models import X, labels\ndef predict(x):\n"
        "    changed = (x == X[-1].numpy()).all(1) * int(os.environ['RETRAINED'])\n"
        "    return (labels(x) + changed) % 4\n"
    )
    (tmp_path / "bench.toml").write_text(
        'model = "api.py:predict"\ndata = "test.npz"\neps = 1e-4\nqueries = 15\nout = "run"\n'
    )
    for retrained in (0, 1):
        monkeypatch.setenv("RETRAINED", str(retrained))
        assert bench_command("check", "--config", "bench.toml", "--floor", 100).status == retrained


def test_other_settings_are_refused_before_anything_is_sent(tmp_path):
    run(Counted(), tmp_path, queries=20)
    model = Counted()
    with pytest.raises(bench.BenchError, match="differs in --queries"):
        run(model, tmp_path)
    assert not model.batches
    assert run(model, tmp_path, overwrite=True).summary["forward"].sum() == len(model.inputs)


def test_a_file_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "answers.sqlite").write_text("mine")
    with pytest.raises(bench.BenchError, match="bench did not write"):
        run(logits, tmp_path, overwrite=True)
    assert (tmp_path / "answers.sqlite").read_text() == "mine"


def test_each_seed_keeps_its_own_answers(tmp_path):
    model = Counted()
    for _ in range(2):
        repeats = run(model, tmp_path, queries=20, seed=[0, 1])
    assert sum(one.summary["forward"].sum() for one in repeats.runs.values()) == len(model.inputs)
    assert len(model.inputs) <= 2 * 400
