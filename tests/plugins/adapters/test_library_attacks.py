"""The adapted attacks, run in the real libraries."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench.plugin.registry import Registry
from bench.testing import check_attack
from bench_plugins.adapters import art_attacks
from bench_plugins.adapters.target_module import TargetModule

# Few iterations, where the library's own defaults are slow.
QUICK = {
    "art:CarliniL2Method": {"binary_search_steps": 1, "max_iter": 5, "learning_rate": 0.1},
    "art:CarliniLInfMethod": {
        "largest_const": 1.5,
        "decrease_factor": 0.5,
        "max_iter": 5,
        "learning_rate": 0.1,
    },
    "art:HopSkipJump": {"max_iter": 4, "max_eval": 60, "init_eval": 60},
    "art:BoundaryAttack": {"max_iter": 8, "epsilon": 0.1, "delta": 0.1},
}
EVERY = [
    *(f"art:{name}" for name in art_attacks._RECIPES),
    *(f"autoattack:{name}" for name in ("apgd-ce", "apgd-t", "fab-t", "square", "standard")),
    *("secml:PGD", "secml:FMN", "secml:DDN"),
]


def named(name):
    attacks = Registry().attacks
    family = next(entry for entry in attacks if entry.name == name.lower().partition(":")[0])
    if family.missing:
        pytest.skip(family.missing)
    return attacks.get(name)


def cell(model, x, y, attack, **settings):
    named(attack)
    result = bench.evaluate(model, x, y, attack=attack, budget="quick", **settings)
    return result.summary.set_index("attack").loc[named(attack).name]


def linear_problem(norm, eps):
    """Two classes, and samples at 0.6, 0.8, 1.2 and 1.4 ε from the boundary, and a wrong one."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
    weight = torch.tensor([1.0, -2.0, 2.0, -1.0]).repeat(4)
    model[1].weight.data = torch.stack([weight, -weight])
    model[1].bias.data.zero_()
    away = bench.Ball.of(norm, eps).steepest(weight[None])[0]
    x = 0.5 + eps * torch.tensor([0.6, 0.8, 1.2, 1.4, -0.5])[:, None] * away
    return model, x.reshape(-1, 1, 4, 4), torch.zeros(5, dtype=torch.long)


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_adapted_attacks_keep_the_contract_on_seven_classes(name):
    check_attack(named(name), **QUICK.get(name, {}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "norm"),
    [
        *((name, norm) for name in ("art:ProjectedGradientDescent", "autoattack:apgd-ce",
            "autoattack:fab-t", "secml:PGD") for norm in ("l2", "linf")),
        *((name, "l1") for name in ("art:ProjectedGradientDescent", "autoattack:apgd-ce")),
        ("art:DeepFool", "l2"),
        ("secml:DDN", "l2"),
    ],
)  # fmt: skip
def test_exactly_the_samples_within_eps_of_the_boundary_fall(name, norm):
    found = cell(*linear_problem(norm, 0.1), name, norm=norm, eps=0.1)
    assert (found["correct"], found["evaded"]) == (2, 3)
    assert found["backward"] > 0


@pytest.mark.parametrize(
    "name", ["art:ProjectedGradientDescent", "autoattack:apgd-ce", "secml:PGD"]
)
def test_the_same_samples_fall_within_other_bounds_for_each_channel(name):
    model, x, y = linear_problem("linf", 0.1)
    model[1].weight.data /= 255
    x, bounds = 255 * x.view(-1, 2, 2, 4) - 127.5, [(-130, 130), (-200, 150)]
    found = cell(model, x, y, name, norm="linf", eps=25.5, bounds=bounds)
    assert (found["correct"], found["evaded"]) == (2, 3)


def test_a_minimal_attack_returns_the_clean_input_where_it_misses(tmp_path):
    model, x, y = linear_problem("l2", 0.1)
    cell(model, x, y, "art:DeepFool", eps=0.1, out=tmp_path, keep_adversarial=True)
    (file,) = (tmp_path / "adversarial").glob("*_0.npz")
    kept = np.load(file)
    moved = (torch.from_numpy(kept["x"]) != x[kept["index"]]).flatten(1).any(1)
    assert sorted(kept["index"][moved.numpy()]) == [0, 1]


def test_queries_in_any_order_are_booked_to_their_own_samples():
    booked = []

    def run(problem):
        module, before = TargetModule(problem), problem.target._ledger.forward.clone()
        module(problem.x[[4, 1, 4]] + 0.01)
        booked.append((problem.target._ledger.forward - before).tolist())
        raise StopIteration

    with pytest.raises(StopIteration):
        check_attack(bench.Attack(name="spy", run=run))
    assert booked == [[0, 1, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0]]


def test_the_budget_and_parameters_set_the_number_of_steps():
    problem, name = linear_problem("l2", 0.1), "art:ProjectedGradientDescent"
    assert cell(*problem, name, eps=0.1)["backward"] == 4 * 20
    assert cell(*problem, name, eps=0.1, params={name.lower(): {"max_iter": "3"}})["backward"] == 12
    steps = {"autoattack:apgd-ce": {"steps": 7}}
    assert cell(*problem, "autoattack:apgd-ce", eps=0.1, params=steps)["backward"] == 4 * (7 + 1)


@pytest.mark.slow
def test_targets_are_cut_to_the_classes_that_there_are():
    check_attack(replace(named("autoattack"), norms=("l2",)), targets=9, steps=3, queries=5)


@pytest.mark.slow
def test_the_ensemble_is_not_applicable_below_four_classes():
    found = cell(*linear_problem("l2", 0.1), "autoattack", eps=0.1)
    assert (found["status"], found["note"]) == ("n/a", "it needs at least 4 classes")


@pytest.mark.slow
def test_square_refuses_inputs_that_are_not_images():
    model, x, y = linear_problem("l2", 0.1)
    assert "needs images" in cell(model, x.flatten(1), y, "art:SquareAttack", eps=0.1)["note"]


@pytest.mark.slow
def test_names_take_any_letter_case():
    assert named("ART:deepfool").name == "art:DeepFool"
    assert named("secml:pgd").name == "secml:PGD"
    assert named("autoattack:APGD-T").name == "autoattack:apgd-t"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("art:DeepFol", "Did you mean 'DeepFool'"),
        ("art:adversarialpatch", "AdversarialPatch cannot be used here"),
        ("art", "Say which"),
        ("autoattack:apgd-c", "Did you mean 'apgd-ce'"),
        ("secml:CW", "CW only wraps another library's"),
    ],
)
def test_other_names_are_refused_with_advice(name, message):
    with pytest.raises(bench.BenchError, match=message):
        named(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "message"), [({"eps": 1}, "no parameter 'eps'"), ({"max_iter": "x"}, "integer")]
)
def test_options_are_typed_and_cannot_change_the_threat(values, message):
    with pytest.raises(bench.BenchError, match=message):
        check_attack(named("art:ProjectedGradientDescent"), **values)
