"""A parameter that an adapter offers reaches the library. One that cannot is refused."""

import pytest
import torch
from linear_toys import figure, linear_problem

import bench
from bench.plugin.registry import Registry

MODEL, X, Y = linear_problem(classes=12, shape=(1, 4, 4), samples=2)


def attacked(attack, norm="l1", eps=1e-5, budget="quick", **params):
    """At the usual ε nothing falls, so every run is made."""
    family = next(entry for entry in Registry().attacks if entry.name == attack.partition(":")[0])
    if family.missing:
        pytest.skip(family.missing)
    settings = {"norm": norm, "eps": eps, "budget": budget, "threat": "white-box"}
    return bench.evaluate(MODEL, X, Y, attack=attack, params={attack: params}, **settings)


@pytest.fixture
def suites(monkeypatch):
    """The library's objects as the adapter would run them."""
    seen = []

    def record(suite, x, _y):
        seen.append(suite)
        return x

    library = pytest.importorskip("pyautoattack")
    monkeypatch.setattr(library.AutoAttack, "run_standard_evaluation", record)
    return library, seen


def counts(member):
    plain = {name: v for name, v in vars(member).items() if isinstance(v, int | float | str)}
    return plain | {"seed": None, "device": None}


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_at_the_standard_budget_the_ensemble_is_the_librarys_standard_one(suites, norm):
    library, seen = suites
    attacked("autoattack", norm, eps=0.25, budget="standard")
    standard = library.AutoAttack(MODEL, norm=norm.capitalize(), eps=0.25, version="standard")
    assert seen[0].attacks_to_run == standard.attacks_to_run
    for name in ("apgd", "apgd_targeted", "fab", "square"):
        assert counts(getattr(seen[0], name)) == counts(getattr(standard, name))


def test_apgds_checkpoints_follow_its_steps(suites):
    attacked("autoattack", "linf", steps=50)
    (suite,) = suites[1]
    # Croce and Hein (2020): the first is at 0.22 of the steps, and the least gap is 0.06.
    for member in (suite.apgd, suite.apgd_targeted):
        assert (member.n_iter, member.n_iter_2, member.n_iter_min) == (50, 11, 3)


@pytest.mark.parametrize(
    ("name", "params", "runs"),
    [("apgd-ce", {}, 5), ("apgd-ce", {"restarts": 2}, 2), ("apgd-t", {"targets": 7}, 7)],
)
def test_in_l1_each_run_of_apgd_takes_the_steps_that_are_set(name, params, runs):
    result = attacked(f"autoattack:{name}", steps=6, **params)
    # Each of the three radii starts with one more gradient.
    assert figure(result, f"autoattack:{name}", "backward") == len(X) * runs * (6 + 3)


@pytest.mark.parametrize(
    ("name", "parameter"), [("square", "steps"), ("apgd-ce", "targets"), ("fab-t", "restarts")]
)
def test_a_member_of_autoattack_refuses_anothers_parameter(name, parameter):
    with pytest.raises(bench.BenchError, match=f"no parameter '{parameter}'"):
        attacked(f"autoattack:{name}", **{parameter: 4})


@pytest.mark.parametrize(
    ("attack", "params", "advice"),
    [
        ("autoattack:apgd-t", {"steps": 2}, "Set steps to 3 or more"),
        ("art:FastGradientMethod", {"eps_step": 0.1}, "Leave out eps_step"),
    ],
)
def test_a_value_that_the_library_cannot_follow_fails_the_cell(attack, params, advice):
    assert advice in figure(attacked(attack, **params), attack, "note")


@pytest.mark.parametrize(("gamma", "accuracy"), [(0.05, 100), (0.9, 0)])
def test_ddns_radius_grows_by_gamma(gamma, accuracy):
    # Twenty steps take the radius from 0.00001 to 0.00003, or to 3.8.
    result = attacked("secml:DDN", "l2", eps=2, eps_init=1e-5, gamma=gamma)
    assert figure(result, "secml:DDN") == accuracy


def test_init_size_is_the_number_of_draws_for_a_wrong_start(monkeypatch):
    monkeypatch.setattr(MODEL[-1].bias, "data", MODEL[-1].bias + 1e3 * torch.eye(12)[Y[0]])
    name, quick = "art:HopSkipJump", {"max_iter": 0}
    few, many = (attacked(name, "l2", init_size=size, **quick) for size in (1, 4))
    # Three more of the adapter's draws and, since none is wrong, three more of ART's own.
    assert figure(many, name, "forward") - figure(few, name, "forward") == 6 * (Y[0] == Y).sum()


def test_a_library_gets_its_images_with_channels_first(suites, monkeypatch):
    model, x, y = linear_problem(shape=(5, 6, 3), samples=2)
    given = []
    monkeypatch.setattr(
        suites[0].AutoAttack, "run_standard_evaluation", lambda _, x, y: given.append(x) or x
    )
    result = bench.evaluate(model, x, y, attack="autoattack:square", eps=0.1, channels="last")
    assert torch.equal(given[0], x.movedim(-1, 1))
    assert not result.records["distance"].any()
