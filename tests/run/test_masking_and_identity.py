"""Ways in which a figure could come out too high although every attack is sound."""

from importlib import import_module
from types import ModuleType

import pytest
import torch
from linear_toys import codes, figure, informative_eps, linear_problem
from plugin_command import bench_command
from torch import nn

import bench
from bench.cache.code_hash import code_digest, file_digest
from bench.run.datasets import with_samples

pytestmark = pytest.mark.slow

MODEL, X, Y = linear_problem(shape=(1, 20, 20))
EPS, EXACT = informative_eps(MODEL, X, Y, "l2")
DEFENSES = """
import torch, bench

class Preprocessed(torch.nn.Module):
    def __init__(self, classifier, step):
        super().__init__()
        self.classifier, self.step = classifier, step

    def forward(self, x):
        return self.classifier(self.step(x))

class Margin(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function

def broken(setup):
    raise bench.BenchError("it does not suit this model")

@bench.hookimpl
def register_defenses():
    steps = dict(
        rounds=lambda x: (x * 2**16).round() / 2**16,
        leaves=lambda x: torch.from_numpy(x.numpy()),
        misleads=lambda x: 2 * x.detach() - x,
    )
    fits = {n: lambda setup, s=s: Preprocessed(setup.classifier, s) for n, s in steps.items()}
    fits["unfit"] = broken
    margins = dict(
        smooth=lambda s: s[:, 0] - 99,
        detached=lambda s: s[:, 0].detach() - 99,
        step=lambda s: s[:, 0].sign() - 2,
        root=lambda s: (s[:, 0] - s[:, 0].detach()).abs().sqrt() - 1,
    )
    for name, margin in margins.items():
        fits[name] = lambda setup, m=margin: bench.Rejector(setup.classifier, Margin(m))
    return [bench.Defense(name=name, fit=fit, needs_data=False) for name, fit in fits.items()]
"""


@pytest.fixture
def evaluate(tmp_path):
    (tmp_path / "masks.py").write_text(DEFENSES)
    usual = {"plugin": tmp_path / "masks.py", "eps": EPS, "budget": "quick", "attack": "adaptive"}
    return lambda model=MODEL, x=X, **settings: bench.evaluate(model, x, Y, **usual | settings)


@pytest.mark.parametrize("defense", ["rounds", "leaves"])
def test_a_defence_that_only_hides_its_gradient_gains_nothing(evaluate, defense):
    result = evaluate(defense=defense, attack="apgd-t,worst-case")
    assert figure(result, defense=defense) == pytest.approx(EXACT)
    assert figure(result, "apgd-t", defense=defense) == figure(result, "apgd-t", defense="none")
    assert "zero-gradients" in codes(result)


def test_examples_for_the_undefended_model_count_against_a_defence_that_misleads(evaluate):
    result = evaluate(defense="misleads", attack="apgd-t")
    assert figure(result, "apgd-t", defense="misleads") > EXACT + 5
    left = result.samples.query("defense == 'misleads'").evaded_at.isna()
    assert 100 * left.mean() == pytest.approx(EXACT)


def test_all_attacks_include_the_schedulers_own_run(evaluate):
    alone, together = (evaluate(attack=name).records for name in ("worst-case", "all"))
    columns = ["index", "query_evaded", "forward", "wrongness"]
    own = [r.loc[r.attack == "worst-case", columns].values.tolist() for r in (alone, together)]
    assert own[0] == own[1] != []


def test_a_defence_that_does_not_fit_is_an_error_by_name_and_a_remark_under_all(evaluate):
    with pytest.raises(bench.BenchError, match="does not suit"):
        evaluate(defense="unfit")
    result = evaluate(defense="all", attack="mka")
    assert "Left out: The defence unfit" in " ".join(str(result).split())
    assert {"none", "nr", "rounds"} <= set(result.summary.defense)


class Configurable(nn.Module):
    def __init__(self, noise=0.0, rounds=False):
        super().__init__()
        self.model, self.noise, self.rounds = MODEL, noise, rounds
        self.register_buffer("sparse", torch.eye(2).to_sparse())

    def forward(self, x):
        x = (255 * x).round() / 255 if self.rounds else x
        return self.model(x + self.noise * torch.randn_like(x))


@pytest.mark.parametrize(
    ("before", "after"), [({"noise": 0.001}, {"noise": 0.5}), ({"rounds": True}, {})]
)
def test_a_model_that_changed_outside_its_weights_does_not_resume(
    evaluate, tmp_path, before, after
):
    settings = {"x": (255 * X).round() / 255, "attack": "mka", "out": tmp_path / "out"}
    for _ in range(2):
        evaluate(Configurable(**before), **settings)
    with pytest.raises(bench.BenchError, match="other weights, code or parameters"):
        evaluate(Configurable(**after), **settings)


class Rewired(nn.Module):
    def __init__(self, before=lambda x: x, after=lambda scores: scores):
        super().__init__()
        self.model, self.before, self.after = MODEL, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def test_a_change_to_the_last_output_alone_does_not_resume(evaluate, tmp_path):
    evaluate(Rewired(), attack="mka", out=tmp_path / "out")
    shifted = Rewired(after=lambda scores: scores + torch.tensor([0, 0, 0, 0, 9]))
    with pytest.raises(bench.BenchError, match="other outputs"):
        evaluate(shifted, attack="mka", out=tmp_path / "out")


@pytest.mark.parametrize("helper", ["settings_of_mine", "parts_of_mine/sizes"])
def test_a_change_to_a_constant_that_a_plugin_imports_changes_its_hash(tmp_path, helper):
    plugin, file = ModuleType("plugin"), tmp_path / f"{helper}.py"
    plugin.__file__ = tmp_path / "plugin.py"
    plugin.__file__.write_text(f"from {helper.replace('/', '.')} import STEPS")
    file.parent.mkdir(exist_ok=True)
    digests = set()
    for steps in (0, 5):
        file.write_text(f"STEPS = {steps}")
        digests.add(file_digest(plugin))
    assert len(digests) == 2


def test_rough_gradients_are_flagged_under_the_scheduler_alone_and_a_stand_in_is_not(evaluate):
    rough = Rewired(before=lambda x: x + 1e-4 * torch.sin(1e6 * x))
    stairs = Rewired(before=lambda x: x + ((255 * x).round() / 255 - x).detach())
    assert "masked-gradients" in codes(evaluate(rough, attack="worst-case"))
    assert not codes(evaluate(stairs, attack="worst-case"))


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_the_scale_of_the_logits_moves_no_figure(evaluate, scale):
    result = evaluate(Rewired(after=lambda scores: scale * scores), attack="fab-t,worst-case")
    assert figure(result) == pytest.approx(EXACT)
    assert figure(result, "fab-t") == figure(evaluate(attack="fab-t"), "fab-t")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_model_gives_the_same_figure(evaluate):
    assert figure(evaluate(torch.jit.script(MODEL))) == pytest.approx(EXACT)


def test_labels_of_plus_and_minus_one_are_refused_and_not_read_as_unknown():
    y = torch.where(MODEL(X) > MODEL(X).amin(1, keepdim=True), 1, -1)
    with pytest.raises(bench.BenchError, match="Write 0 where"):
        bench.evaluate(MODEL, X, y, eps=EPS)


def test_rules_compiled_for_labels_in_another_order_are_refused(evaluate):
    rules = bench.Knowledge.from_text("a -> b", list("edcba"))
    with pytest.raises(bench.BenchError, match="compiled for"):
        evaluate(rules=rules, labels=list("abcde"))


@pytest.mark.parametrize(
    ("defense", "expected"),
    [
        ("smooth", []),
        ("detached", ["flat-margin"]),
        ("step", ["flat-margin"]),
        ("root", ["nan-gradients"]),
    ],
)
def test_a_margin_without_a_sound_gradient_is_reported(evaluate, defense, expected):
    assert list(codes(evaluate(defense=defense, attack="mka"))) == expected


def test_an_evasion_that_fails_the_judge_ends_no_search(evaluate):
    class WrongWhileSearched(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = MODEL

        def forward(self, x):
            return -self.model(x) if x.requires_grad else self.model(x)

    misled, honest = evaluate(WrongWhileSearched()), evaluate()
    assert figure(misled) == figure(honest) and "unconfirmed" not in codes(misled)


def test_the_caption_names_what_was_set_on_an_attack(evaluate):
    result = evaluate(attack="worst-case", params={"worst-case": {"effort": 0.001}})
    assert "set to worst-case.effort=0.001." in " ".join(str(result).split())


def test_a_plugins_hash_covers_its_whole_package(tmp_path, monkeypatch):
    package = tmp_path / "layered"
    (package / "inner").mkdir(parents=True)
    (package / "inner" / "attack.py").write_text("def run(problem): ...")
    monkeypatch.syspath_prepend(tmp_path)
    run = import_module("layered.inner.attack").run
    before = code_digest(run)
    (package / "losses.py").write_text("WEIGHT = 2")
    assert code_digest(run) != before


@pytest.mark.parametrize(
    ("exclusive", "row", "message"),
    [(False, [-1, -1], "no known main label"), (True, [0, 0], "exactly one main label")],
)
def test_a_tasks_sample_that_cannot_be_judged_is_refused(exclusive, row, message):
    test = bench.Split(torch.rand(2, 3), torch.tensor([[1, 0], row]))
    dataset = bench.Dataset(labels=bench.Labels(("a", "b"), (0, 1), exclusive), test=test)
    with pytest.raises(bench.BenchError, match=f"Row 1 of y .*{message}"):
        with_samples(dataset, None)


def test_the_caption_says_when_a_surrogate_has_another_architecture(tmp_path):
    usual = "run --model small+c --attack mka --samples 2 --set small+c.steps=2 --set small.steps=2"
    for width, differs in ((128, False), (16, True)):
        flags = ("--set", f"small+c.width={width}", "--out", tmp_path / str(width))
        printed = " ".join(bench_command(*usual.split(), *flags).out.split())
        assert ("has another architecture" in printed) == differs
