"""The bound on float32's rounding against float32 itself, and what it does to certificates."""

import contextlib
import functools
import random

import pytest
import torch
from claims import Lambda, claim_of, frozen, labels_of
from torch import nn
from torch.nn import functional

import bench
from bench_plugins.certifiers import CROWN

X, Y, LABELS = torch.tensor([[0.3, 0.6]]), torch.tensor([[1, 0]]), labels_of(2)
HOLE = torch.tensor([[0.33, 0.58]])


def spike(x):
    return (1 - 2000 * (x - HOLE).abs().sum(1, keepdim=True)).relu()


def against_one(rival):
    """The right class scores 1."""
    return Lambda(lambda x: torch.cat([1 + 0 * x[:, :1], rival(x)], 1))


def is_certified(model, eps=0.05):
    return bool(CROWN.run(claim_of(model, X, Y, LABELS, eps=eps, branches=30)).certified)


# Each is the identity in real numbers, and loses the digits below `big`'s last.
LOSSY = [
    lambda x, big: (x + big) - big,
    lambda x, big: (x * big + x) - x * big,
    lambda x, big: functional.leaky_relu(x - big, 0.3) / 0.3 + big,
    lambda x, big: (x.double() + big).float() - big,
    lambda x, big: torch.stack([x * big, x, -x * big], 2).sum(2),
    lambda x, big: functional.avg_pool1d(torch.stack([x + big, x - big], 2), 2)[..., 0],
    lambda x, big: functional.linear(x, torch.eye(2), torch.full((2,), big)) - big,
    lambda x, big: torch.maximum(x + big, -x) - big,
    lambda x, big: functional.batch_norm(x, torch.full((2,), -big), torch.ones(2), eps=1e-12) - big,
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", range(len(LOSSY)))
def test_a_lead_that_rounding_can_undo_in_a_hole_is_never_certified(kind):
    big = random.Random(kind).uniform(1e4, 1e6)

    def lost(x):
        """0 in real numbers. Outside the hole it is 0 in float32 too."""
        values = spike(x) * torch.tensor([0.37, 0.0])
        errors = LOSSY[kind](values, big) - values
        return (errors[:, :1] - errors[:, 1:]).abs()

    near = HOLE + 2e-4 * torch.rand(500, 2, generator=torch.Generator().manual_seed(kind))
    most = float(lost(near).max())
    model = against_one(lambda x: 1.5 * lost(x) / most)
    assert model(near).argmax(1).any() and not lost(X)
    assert not is_certified(model)


def scaled(x, factors):
    return functools.reduce(torch.mul, factors, x)


@pytest.mark.parametrize(
    "rival",
    [
        lambda x: 2 * spike(x) - scaled(2 * spike(x), [1e-17] * 3 + [1e17] * 3),
        lambda x: scaled(scaled(spike(x), [1e13] * 3).nan_to_num(posinf=-3e36), [-1e-18, 1e-18]),
    ],
    ids=["underflow", "overflow"],
)
def test_a_value_that_leaves_the_range_of_float32_is_never_certified(rival):
    model = against_one(rival)
    assert model(HOLE).argmax() == 1 and model(X).argmax() == 0
    with contextlib.suppress(bench.NotApplicable):
        assert not is_certified(model)


@pytest.mark.parametrize("limit", [300.0, 1e17, 1e30, torch.inf])
def test_a_limit_that_is_never_reached_hides_no_evasion_and_costs_no_certificate(limit):
    model = against_one(lambda x: (40 * x[:, :1] - 13).clamp(-limit, limit))
    assert [is_certified(model, eps) for eps in (0.0499, 0.0501)] == [True, False]


@pytest.mark.parametrize("constant", [torch.nan, -torch.inf, -1e30])
def test_a_constant_beyond_float32s_reach_is_named(constant):
    model = against_one(lambda x: functional.pad(x, (0, 1), value=constant).amax(1, keepdim=True))
    with pytest.raises(bench.NotApplicable, match="has a constant of size"):
        is_certified(model)


def test_a_wide_linear_model_is_certified_to_within_a_hundredth_of_its_closed_form():
    with bench.seeded(0):
        layer, x = frozen(nn.Linear(784, 2)), 0.25 + torch.rand(1, 784) / 2
    layer.bias[0] += 2
    exact = float(-layer(x).diff() / layer.weight.diff(dim=0).abs().sum())
    claim = claim_of(
        layer, x.repeat(2, 1), Y.repeat(2, 1), LABELS, eps=exact * torch.tensor([0.99, 1])
    )
    assert CROWN.run(claim).certified.tolist() == [True, False]
