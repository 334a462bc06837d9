"""The host's side of --certify, with certifiers whose answers are known."""

import os

import pytest
import torch
from linear_toys import distance_to_boundary, figure, informative_eps, linear_problem
from plugin_command import bench_command
from torch import nn

import bench

MODEL, X, Y = linear_problem(samples=20)
EPS, EXACT = informative_eps(MODEL, X, Y, "linf")
PLUGIN = """
import pathlib, torch, bench

def run(claim):
    with open(pathlib.Path(__file__).with_name("asked"), "a") as log:
        print(len(claim.x), file=log)
    return {answer}

@bench.hookimpl
def register_certifiers():
    return [bench.Certifier(name="own", run=run)]

@bench.hookimpl
def register_attacks():
    return [bench.Attack(name="idle", run=lambda problem: problem.x, thorough=True)]
"""
MISH = """
import bench

@bench.hookimpl
def register_activations():
    return [bench.Activation(name="mish", inflections=(-2.25638, 1.49057))]
"""


@pytest.fixture
def evaluate(tmp_path):
    def run(model=MODEL, answer="bench.Certificates(claim.x.flatten(1).sum(1) < 0)", **settings):
        (tmp_path / "plugin.py").write_text(PLUGIN.format(answer=answer))
        usual = {"norm": "linf", "eps": EPS, "attack": "apgd-t", "budget": "quick", "certify": True}
        return bench.evaluate(model, X, Y, plugin=tmp_path / "plugin.py", **usual | settings)

    return run


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.net, self.function = MODEL, function

    def forward(self, x):
        return self.function(self.net(x))


def test_the_bracket_closes_on_a_linear_model_even_if_the_attack_finds_nothing(evaluate):
    result = evaluate(attack="idle")
    assert figure(result, "certified", threat="all") == figure(result) == pytest.approx(EXACT)
    robust = (distance_to_boundary(MODEL, X, Y, "linf") > EPS).tolist()
    assert (result.samples.certified_to == EPS).tolist() == robust
    assert "Certified" in str(result)


@pytest.mark.slow
def test_certifiers_get_what_the_attacks_left_and_resume_unless_more_is_left(evaluate, tmp_path):
    for attack in ("apgd-t", "apgd-t", "apgd-t,mka", "idle"):
        evaluate(attack=attack, out=tmp_path / "out")
    assert (tmp_path / "asked").read_text().split() == [f"{EXACT * len(X) / 100:.0f}", str(len(X))]


def test_certificates_are_not_resumed_for_a_graph_with_another_limit(
    evaluate, tmp_path, monkeypatch
):
    """No output shows the limit, and no hash of the model's code or objects holds it."""
    model = Then(lambda scores: scores.clamp(max=float(os.getenv("SCORE_LIMIT"))))
    monkeypatch.setenv("SCORE_LIMIT", "1e6")
    evaluate(model, attack="idle", out=tmp_path / "out")
    monkeypatch.setenv("SCORE_LIMIT", "2e6")
    with pytest.raises(bench.BenchError, match="is not this run's"):
        evaluate(model, attack="idle", out=tmp_path / "out")


def test_a_plugins_activation_is_certified_and_a_run_without_it_is_not_resumed(tmp_path):
    (plugin := tmp_path / "mish.py").write_text(MISH)
    model = nn.Sequential(MODEL, nn.Mish(), nn.Linear(*[MODEL(X).shape[1]] * 2))
    given = {"norm": "linf", "eps": 0.001, "attack": "apgd-ce", "budget": "quick", "certify": True}

    def certified(**more):
        result = bench.evaluate(model, X, model(X).argmax(1), out=tmp_path / "run", **given, **more)
        return result.summary.set_index("attack").loc["certified"]

    assert "'mish' is not supported" in certified().note
    with pytest.raises(bench.BenchError, match="certifier crown"):
        certified(plugin=plugin)
    assert certified(plugin=plugin, overwrite=True).accuracy > 0


def test_a_certificate_that_crosses_an_evasion_fails_the_run(evaluate):
    result = evaluate(attack="idle", answer="bench.Certificates(claim.x.flatten(1).sum(1) > 0)")
    assert result.failed and "both certified and evaded" in figure(result, "certified", "note")


def test_a_certifier_that_crashes_fails_the_run_and_leaves_the_worst_case(evaluate):
    result = evaluate(attack="worst-case", answer="None")
    assert result.failed and "must return bench.Certificates" in figure(result, "certified", "note")
    assert figure(result) == pytest.approx(EXACT)


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda s: s + 1e-3 * torch.randn_like(s), "randomised"), (torch.asinh, "asinh")],
)
def test_what_cannot_be_certified_is_not_applicable_with_the_cause(evaluate, function, cause):
    refusal = "(_ for _ in ()).throw(bench.NotApplicable('not mine'))"
    result = evaluate(Then(function), answer=refusal, draws=2)
    assert not result.failed and figure(result, "certified", "status") == "n/a"
    assert cause in figure(result, "certified", "note")


@pytest.mark.slow
def test_the_gate_holds_the_certified_figure(evaluate, tmp_path):
    def check(name, *flags):
        return bench_command("check", tmp_path / name, "--baseline", tmp_path / "b.json", *flags)

    evaluate(answer="bench.Certificates(claim.x.flatten(1).sum(1) > 0)", out=tmp_path / "before")
    evaluate(Then(torch.asinh), out=tmp_path / "open")
    assert check("before", "--update").status == check("before").status == 0
    assert "certified accuracy fell" in check("open").out
