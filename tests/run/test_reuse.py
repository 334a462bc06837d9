"""Records, certificates and fits serve the system that they were made for, and no other."""

import json
import os
from functools import cache

import pytest
import torch
from linear_toys import figure
from torch import nn

import bench
from bench.run.shard_runner import ShardRunner

# Class 1 wins once the first input, capped, passes 0.55. No clean sample comes near a cap.
X = torch.stack([torch.linspace(0.2, 0.48, 8), torch.full((8,), 0.5)], 1)
Y = torch.zeros(8, dtype=torch.long)
EPS, LOW_CAP, HIGH_CAP = 0.1, 0.53, 0.9
ROBUST_WITHOUT_A_CAP = 100 * float((X[:, 0] + EPS < 0.55).double().mean())


class Capped(nn.Module):
    def __init__(self, cap):
        super().__init__()
        self.cap = cap

    def forward(self, x):
        lead = 10 * (x[:, :1].clamp(max=self.cap()) - 0.55)
        return torch.cat([-lead, lead], 1)


def evaluate(model, out, **settings):
    usual = {"norm": "linf", "eps": EPS, "attack": "apgd-ce", "budget": "quick", "quiet": True}
    return bench.evaluate(model, X, Y, out=out, **usual | settings)


@pytest.fixture
def shards(monkeypatch):
    """The attack of each shard that is computed."""
    computed, run = [], ShardRunner.run

    def counted(self, shard, block):
        computed.append(shard.attack_name)
        return run(self, shard, block)

    monkeypatch.setattr(ShardRunner, "run", counted)
    monkeypatch.setattr("bench.run.shard_dispatch.processes_for", lambda *_: 1)
    return computed


def in_a_dict(cap, folder, monkeypatch):
    settings = {"input": {"cap": cap}}
    return Capped(lambda: settings["input"]["cap"])


def in_a_file(cap, folder, monkeypatch):
    (path := folder / "cap.json").write_text(str(cap))
    return Capped(lambda: json.loads(path.read_text()))


def in_a_file_that_is_read_once(cap, folder, monkeypatch):
    (path := folder / "cap.json").write_text(str(cap))
    load = cache(lambda file: json.loads(file.read_text()))
    return Capped(lambda: load(path))


def in_the_environment(cap, folder, monkeypatch):
    monkeypatch.setenv("CAP_OF_THE_TEST", str(cap))
    return Capped(lambda: float(os.environ["CAP_OF_THE_TEST"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (in_a_dict, r"settings\.input\.cap"),
        (in_a_file, r"cap\.json"),
        (in_a_file_that_is_read_once, r"cap\.json"),
        (in_the_environment, r"other outputs \(perturbed at ε = 0.1\)"),
    ],
)
def test_a_run_resumes_until_a_setting_changes_that_no_clean_sample_shows(
    tmp_path, monkeypatch, shards, model, cause
):
    out = tmp_path / "out"
    for _ in range(2):
        assert figure(evaluate(model(LOW_CAP, tmp_path, monkeypatch), out), "apgd-ce") == 100
    assert shards == ["clean", "apgd-ce"]
    changed = model(HIGH_CAP, tmp_path, monkeypatch)
    with pytest.raises(bench.BenchError, match=f"{cause}.*--overwrite"):
        evaluate(changed, out)
    assert figure(evaluate(changed, out, overwrite=True), "apgd-ce") == ROBUST_WITHOUT_A_CAP < 100


def test_a_certificate_is_not_kept_for_a_graph_that_no_answer_tells_apart(tmp_path, monkeypatch):
    def certify(cap):
        return evaluate(in_the_environment(cap, tmp_path, monkeypatch), tmp_path, certify=True)

    for _ in range(2):
        assert figure(certify(0.8), "certified") == ROBUST_WITHOUT_A_CAP
    with pytest.raises(bench.BenchError, match="graph"):
        certify(0.9)


def test_a_model_that_counts_its_calls_and_keeps_a_log_resumes(tmp_path, shards):
    calls = []

    def cap():
        calls.append(1)
        with (tmp_path / "log").open("a") as log:
            log.write("called\n")
        return HIGH_CAP

    for _ in range(2):
        evaluate(Capped(cap), tmp_path / "out")
    assert shards == ["clean", "apgd-ce"]


PLUGIN = """
import json, pathlib, torch, bench

def setting(name):
    return json.loads(pathlib.Path(__file__).with_name(name).read_text())

class Above(torch.nn.Module):
    def __init__(self, limit):
        super().__init__()
        self.register_buffer("limit", limit)

    def forward(self, scores):
        return scores[:, 1] - self.limit

def fit(setup):
    state = setup.remember(lambda: {"limit": torch.tensor(setting("limit.json"))})
    return bench.Rejector(setup.classifier, Above(state["limit"]))

def highest(setup):
    state = setup.remember(lambda: {"limit": setup.classifier(torch.ones(1, 2))[0, 1] - 1})
    return bench.Rejector(setup.classifier, Above(state["limit"]))

def push(problem):
    return problem.x + setting("share.json") * problem.ball.eps

@bench.hookimpl
def register_defenses():
    fits = {"above": fit, "highest": highest}
    return [bench.Defense(name=name, fit=fit, needs_data=False) for name, fit in fits.items()]

@bench.hookimpl
def register_attacks():
    return [bench.Attack(name="push", run=push, gradients=False)]
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "reading.py").write_text(PLUGIN)
    return tmp_path / "reading.py"


def test_an_attack_runs_again_when_a_file_that_it_read_has_changed(tmp_path, plugin, shards):
    for share, expected in [(0, 100), (0, 100), (1, ROBUST_WITHOUT_A_CAP)]:
        (tmp_path / "share.json").write_text(str(share))
        result = evaluate(Capped(lambda: 1), tmp_path / "out", attack="push", plugin=plugin)
        assert figure(result, "push") == expected
    assert shards == ["clean", "push", "push"]


def test_saved_examples_are_judged_again(tmp_path, monkeypatch, plugin):
    class Spiked(Capped):
        """It differs only where the attack has put the last sample."""

        def forward(self, x):
            there = (x - X[-1] - EPS / 2).abs().amax(1, keepdim=True) < 1e-4
            return super().forward(x) + there * torch.tensor([0, float(os.environ["SPIKE"])])

    def run(spike):
        monkeypatch.setenv("SPIKE", spike)
        settings = {"attack": "push", "plugin": plugin, "keep_adversarial": True}
        return figure(evaluate(Spiked(lambda: 1), tmp_path / "out", **settings), "push")

    (tmp_path / "share.json").write_text("0.5")
    assert run("0") == run("0") == 100
    with pytest.raises(bench.BenchError, match="saved examples"):
        run("9")


def accepted(limit):
    return 100 * float((10 * (X[:, 0] - 0.55) <= limit).double().mean())


def test_a_defence_is_fitted_again_when_a_file_that_it_read_has_changed(tmp_path, plugin):
    for limit in (-2.0, -1.0):
        (tmp_path / "limit.json").write_text(str(limit))
        result = evaluate(Capped(lambda: 1), None, defense="above", plugin=plugin)
        assert figure(result, "clean", defense="above") == accepted(limit)


@pytest.mark.slow
def test_a_defence_is_fitted_again_when_its_models_settings_have_changed(tmp_path, plugin):
    for cap in (LOW_CAP, HIGH_CAP):
        result = evaluate(in_a_dict(cap, None, None), None, defense="highest", plugin=plugin)
        assert figure(result, "clean", defense="highest") == accepted(10 * (cap - 0.55) - 1)
