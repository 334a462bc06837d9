"""Data that lies slightly off its levels, as after float16 or a CSV file with three decimals."""

import numpy as np
import pytest
import torch
from linear_toys import figure, linear_problem
from torch import nn

import bench
from bench.search.judge.admission import inputs_of

LEVELS = 32
STEP = 1 / (LEVELS - 1)


def off_their_levels(x):
    noise = 2 * torch.rand(x.shape, generator=torch.Generator().manual_seed(1)) - 1
    return ((x / STEP).round() + 0.045 * noise) * STEP


def on_levels(x):
    return (x / STEP - (x / STEP).round()).abs() < 1e-4


@pytest.mark.parametrize(
    ("norm", "eps"),
    [
        *(("linf", steps * STEP) for steps in (0.02, 1, 3)),
        *(("l2", steps * STEP) for steps in (0.1, 6)),
        *(("l1", steps * STEP) for steps in (1.5, 20)),
        *(("l0", 3), ("patch", 2)),
    ],
)
def test_an_input_is_within_eps_of_the_clean_one_and_its_changed_values_are_on_levels(norm, eps):
    x = off_their_levels(linear_problem()[1])
    ball = bench.Ball.of(norm, eps, bench.Domain(levels=LEVELS))
    direction = torch.randn(x.shape, generator=torch.Generator().manual_seed(2))
    assert torch.equal(inputs_of(x, x, ball)[0], x)
    for points in (ball.furthest(direction, x), ball.project(x + direction, x)):
        inputs, distance = inputs_of(points, x, ball)
        assert torch.equal(distance, ball.length(inputs - x)) and (distance <= ball.reach).all()
        assert (on_levels(inputs) | (inputs == x)).all()
        assert torch.equal(inputs_of(inputs, x, ball)[0], inputs)
        if eps >= 3 * STEP and norm in ("linf", "l2"):
            assert on_levels(inputs).all()


@pytest.mark.slow
def test_the_worst_case_is_that_of_the_levels_within_eps_of_the_users_values(tmp_path):
    model, x, _ = linear_problem(classes=2, shape=(1, 3, 3), samples=200)
    x = off_their_levels(x)
    y, eps = model(x).argmax(1), 2 * STEP
    weight = model[-1].weight.detach()
    up = (weight[1 - y] > weight[y]).view_as(x)
    corner = STEP * torch.where(up, ((x + eps) / STEP).floor(), ((x - eps) / STEP).ceil())
    exact = 100 * (model(corner).argmax(1) == y).double().mean().item()
    settings = {"norm": "linf", "eps": eps, "levels": LEVELS, "budget": "quick", "certify": True}
    result = bench.evaluate(
        model, x, y, attack="worst-case", out=tmp_path, keep_adversarial=True, **settings
    )
    assert 20 < exact < 80 and figure(result) == pytest.approx(exact)
    assert 0 < figure(result, "certified") <= exact
    kept = np.load(next((tmp_path / "adversarial").glob("*worst-case*.npz")))
    examples = torch.from_numpy(kept["x"])
    assert (examples - x[kept["index"]]).abs().max() <= eps + 1e-6
    assert on_levels(examples[model(examples).argmax(1) != y[kept["index"]]]).all()


def test_clean_answers_are_those_for_the_users_own_values():
    above = nn.Linear(1, 2)
    above.weight.data, above.bias.data = torch.tensor([[-1.0], [1]]), torch.tensor([0.5, -0.5])
    x, y = torch.tensor([[0.49], [0.51], [0.01], [0.99]]), torch.tensor([0, 1, 0, 1])
    result = bench.evaluate(above, x, y, norm="linf", eps=0.5, levels=3, attack="apgd-ce")
    assert figure(result, "clean") == 100
