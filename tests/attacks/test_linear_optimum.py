import pytest
import torch
from linear_toys import DUAL, distance_to_boundary, figure, informative_eps, linear_problem
from scipy.optimize import linprog, minimize

import bench
from bench_attacks.gradient.apgd_steps import checkpoints
from bench_attacks.gradient.hyperplane import step_to_hyperplane
from bench_attacks.gradient.mka import pair_objective

NORMS = ("l2", "linf")


@pytest.mark.slow
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("attack", ["apgd-t", "fab-t", "adaptive", "worst-case"])
def test_targeted_attacks_reach_the_exact_robust_accuracy(attack, norm):
    model, x, y = linear_problem()
    eps, exact = informative_eps(model, x, y, norm)
    result = bench.evaluate(model, x, y, attack=attack, norm=norm, eps=eps)
    assert figure(result, attack) == pytest.approx(exact)


@pytest.mark.slow
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("attack", ["mka", "apgd-ce", "square"])
def test_untargeted_attacks_reach_it_where_there_is_one_wrong_class(attack, norm):
    model, x, y = linear_problem(classes=2)
    eps, exact = informative_eps(model, x, y, norm)
    result = bench.evaluate(model, x, y, attack=attack, norm=norm, eps=eps)
    # Square's bumps only come near the one best direction on a sphere, the reference's too.
    reach = 0.75 * eps if (attack, norm) == ("square", "l2") else eps
    at_most = 100 * float((distance_to_boundary(model, x, y, norm) > reach).double().mean())
    assert exact - 1e-9 <= figure(result, attack) <= at_most + 1e-9


@pytest.mark.parametrize("norm", NORMS)
def test_fab_returns_the_nearest_wrong_input(norm):
    model, x, y = linear_problem(classes=2)
    exact = distance_to_boundary(model, x, y, norm)
    records = bench.evaluate(model, x, y, attack="fab-t", norm=norm, eps=0.3).records
    found = torch.tensor(records[records.attack == "fab-t"].sort_values("index").distance.values)
    within = (exact < 0.25) & (exact > 1e-3)
    assert within.sum() > 20
    assert (found[within] / exact[within]).min() >= 1
    assert (found[within] / exact[within]).max() < 1.06


@pytest.mark.parametrize("norm", NORMS)
def test_mka_pushes_the_logits_as_far_as_the_ball_allows(norm):
    model, x, y = linear_problem(classes=2)
    records = bench.evaluate(model, x, y, attack="mka", norm=norm, eps=0.1).records
    clean, attacked = (records[records.attack == name].wrongness for name in ("clean", "mka"))
    slope = float(model[-1].weight.detach().diff(dim=0).norm(p=DUAL[norm]))
    assert attacked.values - clean.values == pytest.approx(0.1 * slope, rel=1e-4)


def test_mka_moves_on_from_a_label_that_is_past_kappa():
    logits, y = torch.tensor([[-3.0, 1.0, 5.0, -1.0]]), torch.tensor([[1, 1, 0, 0]])
    assert pair_objective(logits, y, kappa=2, move_on=False) == -2 - 2
    assert pair_objective(logits, y, kappa=2, move_on=True) == 1 - -1
    assert pair_objective(logits, y, kappa=torch.inf, move_on=False) == -3 - 5


def test_apgd_reviews_its_step_size_at_the_published_checkpoints():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("seed", range(5))
def test_the_step_to_a_hyperplane_is_the_one_that_a_solver_finds(norm, seed):
    random = torch.Generator().manual_seed(seed)
    x = (torch.rand(1, 12, generator=random) * 1.6 - 0.3).clamp(0, 1).double()
    normal = torch.randn(1, 12, generator=random).double() ** 3
    gap = 0.8 * ((normal > 0).double() - x).mul(normal).sum(1)  # so that the bounds bind
    step = step_to_hyperplane(bench.Ball.of(norm, 1), x, normal, gap)
    bounds, w = [(-value, 1 - value) for value in x[0].tolist()], normal[0].numpy()
    if norm == "l2":
        plane = {"type": "eq", "fun": lambda d: w @ d - float(gap)}
        best = minimize(lambda d: d @ d, 0 * w, bounds=bounds, constraints=plane, tol=1e-12).fun
        assert float(step.square().sum()) == pytest.approx(best, rel=1e-3)
    else:
        sides = torch.cat([torch.cat([torch.eye(12), -torch.eye(12)]), -torch.ones(24, 1)], 1)
        plane = [[*w, 0]], gap.numpy()
        best = linprog([0] * 12 + [1], sides.numpy(), [0] * 24, *plane, [*bounds, (0, 1)]).fun
        assert float(step.abs().max()) == pytest.approx(best, rel=1e-3)
    assert float((normal * step).sum()) == pytest.approx(float(gap), rel=1e-4)
    assert (x + step).min() >= 0 and (x + step).max() <= 1
