import copy
import json
import shutil

import pytest
import torch
from scipy.stats import binomtest
from torch import nn

import bench

pytestmark = pytest.mark.slow


def failed(checked, *words):
    return any(all(word in line for word in words) for line in checked.failures)


def test_a_run_passes_against_its_own_baseline_without_any_tolerance(check, baseline, reference):
    checked = check(reference, "--tolerance", 0)
    assert checked.status == 0
    assert "All 11 figures pass" in checked.out


def test_another_attack_seed_passes_and_says_what_it_leaves_unchecked(check, baseline, run):
    checked = check(run(seed=1))
    assert checked.status == 0, checked.out
    assert "another seed, so a weaker attack that is transferred" in checked.out


def test_another_seed_does_not_hide_a_weakened_attack(check, baseline, run):
    checked = check(run(params={"apgd-ce": {"steps": 1}}, seed=1))
    assert failed(checked, "model/none white-box apgd-ce", "weaker on unchanged weights")


def test_a_weakened_model_fails(check, baseline, run, network):
    weakened = copy.deepcopy(network)
    noise = torch.randn(32, 64, generator=torch.Generator().manual_seed(0))
    weakened[0].weight.data += 0.6 * noise
    checked = check(run(weakened))
    assert checked.status == 1
    assert failed(checked, "model/none", "worst-case accuracy fell")
    assert failed(checked, "model/none", "clean accuracy fell")


def test_a_weakened_attack_fails_on_plain_defended_and_transfer_cells(check, baseline, run):
    checked = check(run(params={"apgd-ce": {"steps": 1}}))
    assert checked.status == 1
    for cell in ("none white-box", "nr white-box", "none transfer"):
        assert failed(checked, f"model/{cell} apgd-ce", "weaker on unchanged weights"), checked.out


def test_a_defence_that_rejects_more_fails_but_is_not_taken_for_a_weaker_attack(
    check, baseline, run
):
    checked = check(run(reject_rate=0.4))
    assert checked.status == 1
    assert failed(checked, "model/nr", "clean rejection rose")
    assert not failed(checked, "weaker")
    assert "model/nr: the defence gives other outputs" in checked.out


def test_another_surrogate_excuses_the_transfer_cells_alone(check, baseline, run):
    torch.manual_seed(0)
    checked = check(run(surrogate=nn.Linear(64, 10), params={"apgd-ce": {"steps": 1}}))
    assert failed(checked, "white-box apgd-ce", "weaker")
    assert not failed(checked, "transfer")
    assert "ok: another surrogate" in checked.out


def test_rounding_in_a_refitted_defence_does_not_excuse_a_weaker_attack(check, baseline, reference):
    stored = json.loads(baseline.read_text())
    row = stored["rows"][1]
    row["first_outputs"] = [value + 1e-3 for value in row["first_outputs"]]
    row["cells"][-1] |= {"accuracy": 0, "outcomes": ["x" * 200]}
    baseline.write_text(json.dumps(stored))
    assert failed(check(reference), "model/nr worst-case", "weaker")


def test_missing_rows_and_attacks_fail(check, baseline, run):
    checked = check(run(defense="none", attack="apgd-ce"))
    assert checked.status == 1
    assert failed(checked, "model/nr clean", "missing")
    assert failed(checked, "model/none white-box adaptive", "missing")
    assert failed(checked, "model/none worst-case", "n/a")


def test_an_unfinished_run_fails_and_is_never_blessed(check, baseline, reference, tmp_path):
    unfinished = shutil.copytree(reference, tmp_path / "unfinished")
    next(unfinished.glob("records/*adaptive*")).unlink()
    assert failed(check(unfinished), "adaptive", "not finished")
    before = baseline.read_bytes()
    assert check(unfinished, "--update").status == 2
    assert baseline.read_bytes() == before


class TestTwoFeatures:
    """Each model reads one feature, so which samples fall is known in advance."""

    @pytest.fixture
    def run(self, tmp_path_factory):
        x = torch.full((500, 3), 0.9)
        x[:45, 1] = x[45:75, 0] = 0.55
        y = torch.ones(500, dtype=torch.long)
        x[::2], y[::2] = 1 - x[::2], 0

        def make(feature, x=x, **changes):
            model = nn.Linear(3, 2)
            model.weight.data, model.bias.data = torch.zeros(2, 3), torch.tensor([0.0, -5.0])
            model.weight.data[1, feature] = 10
            out = tmp_path_factory.mktemp("run")
            usual = {"attack": "adaptive", "norm": "linf", "eps": 0.1, "budget": "quick"}
            bench.evaluate(model, x, y, out=out, **usual | changes)
            return out

        return make

    def test_losing_45_of_500_and_gaining_30_fails_though_it_is_not_significant(self, check, run):
        check(run(0), "--update")
        worse = run(1)
        checked = check(worse)
        p = binomtest(30, 75).pvalue
        assert p > 0.05
        assert checked.status == 1
        assert failed(checked, f"94.0 91.0 -3.00 45 30 {p:.2g} FAIL: worst-case accuracy fell")
        assert check(worse, "--tolerance", 3).status == 0
        assert check(worse, "--tolerance", 2.99).status == 1

    def test_a_stronger_model_passes(self, check, run):
        check(run(0), "--update")
        checked = check(run(2))
        assert checked.status == 0
        assert "+6.00" in checked.out

    def test_without_a_worst_case_a_fall_under_one_attack_fails(self, check, run):
        check(run(0, attack="apgd-ce"), "--update")
        assert failed(check(run(1, attack="apgd-ce")), "apgd-ce", "accuracy fell")

    def test_a_new_attack_passes_unless_it_crashes(self, check, run, tmp_path):
        check(run(0, attack="apgd-ce"), "--update")
        assert check(run(0, attack="apgd-ce,adaptive")).status == 0
        plugin = tmp_path / "crashing.py"
        plugin.write_text(
            "import bench\n"
            "@bench.hookimpl\n"
            "def register_attacks():\n"
            "    return [bench.Attack(name='crash', run=lambda problem: 1 / 0)]\n"
        )
        crashed = run(0, attack="apgd-ce,crash", plugin=plugin)
        assert failed(check(crashed), "crash", "ZeroDivisionError")
        assert "ZeroDivisionError" in check(crashed, "--update").err

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({"samples": 100}, "--samples is 100, not 500"),
            ({"x": torch.full((500, 3), 0.8)}, "test inputs or labels"),
            ({"eps": 0.05}, "--eps is 0.05, not 0.1"),
            ({"norm": "l2"}, "--norm is l2, not linf"),
            ({"budget": "standard"}, "--budget is standard, not quick"),
            ({"threat": "transfer", "surrogate": nn.Linear(3, 2)}, "--threat is transfer"),
        ],
    )
    def test_another_protocol_is_refused_and_leaves_no_result(self, check, run, changes, cause):
        check(run(0, attack="apgd-ce"), "--update")
        other = run(0, attack="apgd-ce", **changes)
        (other / "check.md").write_text("### Robustness check passed")
        checked = check(other)
        assert checked.status == 2
        assert cause in checked.err
        assert not (other / "check.md").exists()

    def test_naming_the_only_possible_threat_changes_nothing(self, check, run):
        check(run(0, attack="apgd-ce"), "--update")
        assert check(run(0, attack="apgd-ce", threat="white-box")).status == 0


def test_the_scheduler_is_a_figure_of_its_own_even_beside_adaptive(check, run):
    check(run(attack="adaptive,worst-case", defense="none"), "--update")
    assert failed(check(run(attack="adaptive", defense="none")), "white-box worst-case", "missing")


def test_a_run_in_which_no_attack_ran_is_no_baseline(check, run):
    checked = check(run(attack="mka", threat="transfer", surrogate=None), "--update")
    assert checked.status == 2 and "no attack ran" in checked.err
