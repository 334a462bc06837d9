"""Linear models with many classes, against the closed form of their worst case."""

import pytest
import torch
from linear_toys import distance_to_boundary, figure
from torch import nn

import bench
from bench_attacks.ensemble import class_choice

SIZE, SAMPLES = 144, 40
WIDE = (-100, 100)
"""Bounds that no attack meets."""


def weights(kind, classes):
    dense = torch.randn(classes, SIZE)
    if kind == "heavy-tailed":
        return torch.distributions.StudentT(3.0).sample(dense.shape)
    if kind == "some sparse":  # which are steep in L2, and not in L∞
        rows = dense * (torch.rand_like(dense) < 10 ** (-1.5 * torch.rand(classes, 1)))
        return 12 * nn.functional.normalize(rows + 0.01 * torch.randn_like(dense))
    return dense


@torch.no_grad()
def problem(kind, classes, norm):
    """The model, inputs, labels, and each input's distance to the nearest other class."""
    with bench.seeded(0):
        layer, weight = nn.Linear(SIZE, classes, bias=False), weights(kind, classes)
        aims = weight[torch.randint(classes, (SAMPLES,))]
        x = 0.25 * aims / aims.std(1, keepdim=True) + 0.1 * torch.randn_like(aims)
    layer.weight.copy_(weight)
    model, y = nn.Sequential(layer), layer(x).argmax(1)
    return model, x, y, distance_to_boundary(model, x, y, norm)


@pytest.mark.parametrize(
    ("kind", "classes", "norm"),
    [
        ("dense", 100, "l2"),
        ("some sparse", 100, "linf"),
        ("some sparse", 1000, "linf"),
        ("heavy-tailed", 1000, "linf"),
        ("heavy-tailed", 300, "l1"),
    ],
)
def test_the_nearest_of_many_classes_is_found(kind, classes, norm):
    model, x, y, distances = problem(kind, classes, norm)
    eps = float(distances.sort().values[SAMPLES // 2 - 1 : SAMPLES // 2 + 1].mean())
    result = bench.evaluate(model, x, y, attack="worst-case", norm=norm, eps=eps, bounds=WIDE)
    assert figure(result) == 50


def test_a_sample_that_is_far_from_every_class_has_few_gradients_taken(monkeypatch):
    model, x, y, distances = problem("dense", 1000, "l2")
    taken, original = [], class_choice._linear_progress
    monkeypatch.setattr(
        class_choice, "_linear_progress", lambda *a: taken.append(1) or original(*a)
    )
    eps = float(distances.min()) / 4
    bench.evaluate(model, x, y, attack="worst-case", norm="l2", eps=eps, bounds=WIDE)
    assert 0 < len(taken) < 30
