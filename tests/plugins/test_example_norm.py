"""A third party's norm, whose points are not inputs, gets a worst case without an attack."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from linear_toys import figure
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn

import bench

FILE = Path(__file__).parents[2] / "plugins" / "example" / "bench_example" / "norm.py"
(POSE,) = runpy.run_path(str(FILE))["register_norms"]()


def ball_of(**params):
    return POSE.ball(1.0, params=POSE.params(**params))


def test_it_turns_and_shifts_an_oblong_image_as_scipy_does():
    x = torch.rand(1, 1, 7, 12, generator=torch.Generator().manual_seed(0))
    moved = ball_of(degrees=20, pixels=2).inputs(
        torch.tensor([[1, 0, 0], [0, 1, -0.5]]), x.repeat(2, 1, 1, 1)
    )
    options = {"order": 1, "mode": "grid-constant"}
    turned = ndimage.rotate(x[0, 0].numpy(), 20, reshape=False, **options)
    shifted = ndimage.shift(x[0, 0].numpy(), (1, -2), **options)
    assert moved[:, 0].numpy() == pytest.approx(np.stack([turned, shifted]), abs=1e-5)


@pytest.mark.slow
def test_the_worst_case_is_that_of_a_fine_grid():
    digits = load_digits()
    fitted = LogisticRegression().fit(digits.data[100:] / 16, digits.target[100:])
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10)).requires_grad_(False)
    model[1].weight.copy_(torch.tensor(fitted.coef_))
    model[1].bias.copy_(torch.tensor(fitted.intercept_))
    x, y = torch.tensor(digits.images[:100, None] / 16).float(), torch.tensor(digits.target[:100])
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 13)] * 3)
    params = {"degrees": 10, "pixels": 0.3}
    holds = [
        bool(
            (
                model(ball_of(**params).inputs(grid, one.expand(len(grid), 1, 8, 8))).argmax(1)
                == own
            ).all()
        )
        for one, own in zip(x, y, strict=True)
    ]
    result = bench.evaluate(
        model,
        x,
        y,
        plugin=FILE,
        norm="pose",
        eps=1,
        params={"pose": params},
        attack="worst-case",
        budget="quick",
    )
    assert 20 < sum(holds) < figure(result, "clean") - 20
    assert figure(result) == pytest.approx(sum(holds), abs=1)
