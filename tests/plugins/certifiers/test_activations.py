"""Smooth activations and PReLU, against fine grids and closed forms."""

from dataclasses import replace

import pytest
import torch
from claims import (
    Lambda,
    answers,
    claim_of,
    frozen,
    hold_against_the_grid,
    labels_of,
    random_network,
)
from torch import nn
from torch.nn import functional

import bench
from bench_plugins.certifiers import CROWN
from bench_plugins.certifiers.crown.activations.entries import BUILT_IN, curve_of
from bench_plugins.certifiers.crown.activations.relu import RELU

aten = torch.ops.aten
ENTRIES = {entry.name: entry for entry in BUILT_IN}
MISH = bench.Activation(name="mish", inflections=(-2.25638, 1.49057))
USES = [
    *((name, ()) for name in ("relu", "sigmoid", "tanh", "erf", "silu")),
    ("gelu", ("none",)),
    ("gelu", ("tanh",)),
    ("elu", (1, 1, 1)),
    ("elu", (1.67, 1.05, 2)),
    ("softplus", (1, 20)),
    ("softplus", (-3, 20)),
]


def activation_of(name, options):
    return RELU if name == "relu" else curve_of(ENTRIES[name], getattr(aten, name).default, options)


def random_ranges(generator, count=300):
    """Of all widths and at all distances from 0, single points included."""
    sizes = 10 ** (9 * torch.rand(2, 1, count, generator=generator, dtype=torch.float64) - 5)
    middle = sizes[0].sqrt() * torch.randn(1, count, generator=generator)
    radius = sizes[1] * (torch.arange(count) % 20 > 0)
    return (middle - radius).float().double(), (middle + radius).float().double()


def fine_grid(low, high):
    """[points, 1, ranges], as float32 can hold them. It is finest where activations bend."""
    even = low.lerp(high, torch.linspace(0, 1, 400).double()[:, None, None])
    near = torch.linspace(-8, 8, 801).double()[:, None, None].clamp(low, high)
    return torch.cat([even, near]).float().double()


@pytest.mark.parametrize(("name", "options"), USES)
def test_an_envelope_holds_what_float32_gives_for_any_slope_and_kink(name, options):
    generator, activation = torch.Generator().manual_seed(0), activation_of(name, options)
    low, high = random_ranges(generator)
    z, envelope = fine_grid(low, high), activation.envelope(low, high)
    values, noise = activation(z.float()).double(), 1e-12 * (1 + z.abs())
    slope, lift, spread = envelope.band
    assert ((values - slope * z - lift).abs() <= spread + noise).all()
    assert ((envelope.image[0] <= values) & (values <= envelope.image[1])).all()
    for sign, line in zip((1, -1), envelope.lines, strict=True):
        assert (sign * (values - line.slope * z - line.offset) >= -noise).all()
    for _ in range(4):
        weight, slope, kink, share = torch.randn(4, *low.shape, generator=generator).double()
        anchor = low.lerp(high, 0.5 + share / 2)
        found = weight * values - slope * z + kink.abs() * (z - anchor).abs()
        assert (envelope.least(weight, slope, kink.abs(), anchor) <= found + noise).all()


@pytest.mark.parametrize(("name", "options"), USES)
def test_a_band_is_little_wider_than_the_activations_own_bend(name, options):
    activation = activation_of(name, options)
    low = torch.tensor([[-1.0, 0.3, -4, -20, -2.5]]).double()
    high = torch.tensor([[1.0, 2, 3, 30, -0.5]]).double()
    z, (slope, _, spread) = fine_grid(low, high), activation.envelope(low, high).band
    least, most = (activation(z) - slope * z).aminmax(dim=0)
    assert (spread <= 1.25 * (most - least) / 2 + 1e-4).all()


def prelu(channels):
    layer = nn.PReLU(channels)
    layer.weight.data = torch.linspace(-0.7, 1.6, channels)
    return layer


KINDS = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": lambda: nn.SiLU(inplace=True),
    "prelu": lambda: prelu(8),
}


def stretched():
    return Lambda(lambda z: 5 * z)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "norm"), list(zip(KINDS, ("linf", "l2", "linf", "l2", "l2"), strict=True))
)
def test_a_network_is_certified_up_to_the_nearest_evasion_and_no_further(kind, norm):
    def body():
        hidden = [nn.Linear(2, 8), stretched(), KINDS[kind](), nn.Linear(8, 8), nn.ReLU()]
        return [*hidden, nn.Linear(8, 8), stretched(), KINDS[kind]()]

    hold_against_the_grid(random_network(body, 2, seed=0), labels_of(2), norm)


WRITTEN_OUT = {
    "silu": lambda z: z * z.sigmoid(),
    "quick gelu": lambda z: (1.702 * z).sigmoid() * z,
    "gelu, as ONNX has it": lambda z: z * ((z / torch.tensor(2.0).sqrt()).erf() + 1) * 0.5,
    "gelu, halved first": lambda z: 0.5 * z * (1 + (z * 0.5**0.5).erf()),
}


@pytest.mark.slow
@pytest.mark.parametrize("spelling", WRITTEN_OUT)
def test_a_gate_that_is_written_as_a_product_is_one_activation(spelling):
    def body():
        return [nn.Linear(2, 8), stretched(), Lambda(WRITTEN_OUT[spelling])]

    hold_against_the_grid(random_network(body, 3, seed=0), labels_of(3), "linf")


@pytest.mark.slow
@pytest.mark.parametrize(
    "product", [lambda z: z * z.flip(1).sigmoid(), lambda z: z * (z + 1).sigmoid(), lambda z: z * z]
)
def test_any_other_product_is_refused(product):
    claim = claim_of(Lambda(product), torch.rand(1, 2), torch.tensor([[1, 0]]), labels_of(2))
    with pytest.raises(bench.NotApplicable, match="'mul' is not supported"):
        CROWN.run(claim)


@pytest.mark.slow
def test_a_gate_whose_factors_may_overflow_on_the_way_is_refused():
    def scores(x):
        z = 1 + 400 * (100 * x.mean(1, keepdim=True) - 57).sigmoid()
        return torch.cat([500 + 0 * z, (z * 1e18 * 1e18) * (z.sigmoid() * 1e-18 * 1e-18)], 1)

    model, x = Lambda(scores), torch.full((1, 12), 0.3)
    assert model(x + 0.3).argmax() == 1
    with pytest.raises(bench.NotApplicable, match="'mul' is not supported"):
        CROWN.run(claim_of(model, x, torch.tensor([[1, 0]]), labels_of(2), eps=0.3))


BUMPS = {
    "sigmoid": lambda z: 2.2 * ((z + 1).sigmoid() - (z - 1).sigmoid()),
    "tanh": lambda z: 0.66 * ((z + 1).tanh() - (z - 1).tanh()),
    "gelu": lambda z: (
        1.47 * (functional.gelu(z + 1) - 2 * functional.gelu(z) + functional.gelu(z - 1))
    ),
    "silu": lambda z: (
        2.2 * (functional.silu(z + 1) - 2 * functional.silu(z) + functional.silu(z - 1))
    ),
    "prelu": lambda z: functional.prelu(1 - functional.prelu(z, -torch.ones(1)), torch.zeros(1)),
}
"""Each is just over 1 at 0, and falls to 0 on both sides."""


@pytest.mark.slow
@pytest.mark.parametrize("kind", BUMPS)
def test_a_planted_hole_is_never_certified_and_a_ball_beside_it_is(kind):
    """The hole is under 0.001 wide in each of two dimensions."""
    hole = torch.tensor([0.5213, 0.4679])

    def scores(x):
        bumps = BUMPS[kind](2000 * (x - hole)).sum(1, keepdim=True)
        return torch.cat([1.9 + 0 * bumps, bumps], 1)

    model, y = Lambda(scores), torch.tensor([[1, 0]] * 2)
    assert model(hole[None]).argmax() == 1
    x = torch.tensor([[0.5, 0.5], [0.65, 0.6]])
    for norm in ("linf", "l2"):
        found = CROWN.run(claim_of(model, x, y, labels_of(2), norm, 0.1, branches=1000))
        assert found.certified.tolist() == [False, True]


def one_unit(activation):
    """Wrong from where the activation of x₀ + x₁ − x₂ passes its value at 1."""
    limit = float(activation(torch.ones(1)))

    def scores(x):
        unit = activation(x @ torch.tensor([[1.0], [1.0], [-1.0]]))
        return torch.cat([limit - unit, unit - limit], 1)

    return frozen(Lambda(scores))


def near_the_boundary(model, **fields):
    """The boundary is 0.5 / 3 away in L∞."""
    x = torch.full((2, 3), 0.5)
    y, radii = answers(model(x), labels_of(2)), torch.tensor([0.999, 1.0001]) / 6
    return CROWN.run(replace(claim_of(model, x, y, labels_of(2), eps=radii), **fields))


@pytest.mark.slow
@pytest.mark.parametrize("activation", [torch.sigmoid, functional.elu, functional.softplus])
def test_a_monotone_unit_meets_its_closed_form(activation):
    assert near_the_boundary(one_unit(activation)).certified.tolist() == [True, False]


@pytest.mark.slow
def test_a_plugin_adds_an_activation():
    model = one_unit(functional.mish)
    with pytest.raises(bench.NotApplicable, match="'mish' is not supported"):
        near_the_boundary(model)
    assert near_the_boundary(model, activations=(MISH,)).certified.tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "inflections", "options", "cause"),
    [
        ("mish", (), (), "neither convex nor concave"),
        ("mish", (-2.2, 1.49057), (), "neither convex nor concave"),
        ("hardshrink", (-0.5, 0.5), (0.5,), "not continuous"),
        ("floor", (), (), "not continuous"),
        ("log", (), (), "does not fit"),
        ("cumsum", (), (-1, None), "does not fit"),
        ("glu", (), (-1,), "cannot be taken on a vector"),
        ("_softmax", (), (1, False), "cannot be taken on a vector"),
    ],
)
def test_an_entry_that_the_function_contradicts_is_refused(name, inflections, options, cause):
    entry = bench.Activation(name=name, inflections=inflections)
    with pytest.raises(bench.NotApplicable, match=cause):
        curve_of(entry, getattr(aten, name).default, options)


@pytest.mark.parametrize(
    ("name", "options"), [("softplus", (1, 2)), ("softplus", (0.01, 100)), ("elu", (100, 1, 1))]
)
def test_options_are_declined_with_which_it_jumps_overflows_or_is_rounded_too_much(name, options):
    assert activation_of(name, options) is None
