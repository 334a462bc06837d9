"""A search in bfloat16 only steers. These run it emulated where the processor lacks it."""

import pytest
import torch
from linear_toys import figure
from torch import nn

import bench
from bench.run import targets
from bench.views import bfloat16 as low_precision

pytestmark = pytest.mark.slow


@pytest.fixture
def trials(monkeypatch):
    """The verdict on each copy that is offered to an attack."""
    verdicts = []

    def steers_alike(*arguments):
        verdicts.append(low_precision.steers_alike(*arguments))
        return verdicts[-1]

    monkeypatch.setattr(low_precision, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(low_precision, "is_light", lambda *_: False)
    monkeypatch.setattr(targets, "steers_alike", steers_alike)
    return verdicts


def linear(*between):
    """Three layers that make one linear map, whose worst case in L2 has a closed form."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 32), nn.Linear(32, 32), *between, nn.Linear(32, 4))
    x = 0.3 + 0.4 * torch.rand(200, 12)
    with torch.no_grad():
        model[-1].bias -= model(x).mean(0)
        scores, weights = model(x), model[-1].weight @ model[1].weight @ model[0].weight
    y = scores.argmax(1)
    gaps = (scores.amax(1, keepdim=True) - scores) / torch.cdist(weights, weights)[y]
    return model, x, y, gaps.nan_to_num(torch.inf).amin(1)


def worst(model, x, y, eps, **params):
    settings = {"attack": "worst-case", "norm": "l2", "eps": eps, "params": {"worst-case": params}}
    return figure(bench.evaluate(model, x, y, **settings), column="correct")


def test_near_misses_are_finished_exactly(trials):
    model, x, y, distances = linear()
    eps = 1.002 * float(distances.sort().values[150])  # far nearer than bfloat16 can tell
    assert worst(model, x, y, eps) == int((distances > eps).sum())
    assert trials == [True]


def test_a_copy_that_is_fooled_too_easily_ends_no_search(trials, monkeypatch):
    model, x, y, distances = linear()

    def fooled(module, x):
        rough = low_precision.rough_copy(module, x)
        rough.register_forward_hook(lambda _layer, _x, scores: scores + torch.eye(4)[0])
        return rough

    monkeypatch.setattr(targets, "rough_copy", fooled)
    monkeypatch.setattr(targets, "steers_alike", lambda *_: True)
    model, x, y, distances = model, x[y == 1], y[y == 1], distances[y == 1]
    assert worst(model, x, y, 0.05) == int((distances > 0.05).sum())


def test_it_is_not_used_where_its_rounding_is_as_large_as_the_threat(trials):
    worst(*linear()[:3], eps=1e-4)
    assert trials == [False]


def test_it_can_be_switched_off(trials):
    worst(*linear()[:3], eps=0.1, precision="float32")
    assert trials == []


class OnlyFloat32(nn.Module):
    def forward(self, x):
        if x.dtype != torch.float32:
            raise NotImplementedError("no kernel")
        return x


def test_a_layer_without_bfloat16_is_searched_in_float32(trials):
    model, x, y, distances = linear(OnlyFloat32())
    assert worst(model, x, y, 0.05) == int((distances > 0.05).sum())
    assert trials == [False]
