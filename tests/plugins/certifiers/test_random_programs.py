"""Random programs of views, writes in place and large constants, against running them."""

import random

import pytest
import torch
from claims import Lambda, claim_of
from torch.nn import functional

import bench
from bench_plugins.certifiers.crown.dual import Dual
from bench_plugins.certifiers.crown.folding import folded
from bench_plugins.certifiers.crown.neuron_bounds import bounded, lower_bounds
from bench_plugins.certifiers.crown.regions import regions_of
from bench_plugins.certifiers.crown.tracing import trace_network

pytestmark = pytest.mark.slow

WIDTH = 4
MIXING = torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(0))
# Each makes [B, WIDTH] of two such values and a constant. Some give a view, or write to the first.
STEPS = [
    lambda a, b, c: a + c,
    lambda a, b, c: a * c,
    lambda a, b, c: a / c - b,
    lambda a, b, c: (a + c) - (b + c),
    lambda a, b, c: functional.linear(a, MIXING, c * MIXING[0]),
    lambda a, b, c: functional.batch_norm(a, c * MIXING[1], MIXING[2].abs(), MIXING[3]),
    lambda a, b, c: functional.conv1d(a[:, None], MIXING[None, :1, :3], padding=1)[:, 0],
    lambda a, b, c: functional.avg_pool1d(torch.stack([a, b], 2), 2)[..., 0],
    lambda a, b, c: functional.max_pool1d(torch.stack([a, b], 2), 2)[..., 0],
    lambda a, b, c: a - b.sum(1, keepdim=True),
    lambda a, b, c: functional.leaky_relu(a, 0.1),
    lambda a, b, c: a.clamp(max=c),
    lambda a, b, c: torch.minimum(a, b),
    lambda a, b, c: (a.double() + c).float(),
    lambda a, b, c: torch.cat([a, b], 1)[:, WIDTH:],
    lambda a, b, c: a.contiguous(),
    lambda a, b, c: a.t().flatten().view(WIDTH, -1).t(),
    lambda a, b, c: a.relu_(),
    lambda a, b, c: a.clamp_(min=-c),
    lambda a, b, c: a.sub_(b.abs()),
    lambda a, b, c: (a * c).sigmoid(),
    lambda a, b, c: a.tanh_(),
    lambda a, b, c: functional.gelu(a + c),
    lambda a, b, c: functional.silu(a, inplace=True),
    lambda a, b, c: a * (c * a).sigmoid(),
    lambda a, b, c: functional.prelu(a, MIXING[0]),
]


def random_program(seed):
    draws = random.Random(seed)
    lines = [
        (
            draws.choice(STEPS),
            draws.randrange(max(0, line - 2), line + 1),
            draws.randrange(line + 1),
            draws.choice([-1, 1]) * 10 ** draws.uniform(-2, 5),
        )
        for line in range(8)
    ]

    def run(x):
        values = [x - 0.5]
        for step, first, second, constant in lines:
            values.append(step(values[first], values[second], constant))
        return torch.cat(values, 1)

    return Lambda(run)


def ranges_of(known, region):
    """From CROWN, and from the zonotope's dual."""
    outputs = torch.eye(len(known.network.layers[-1].bias)).double()
    c, zonotope = torch.cat([outputs, -outputs]), folded(known, region, range(100))
    dual = Dual(zonotope, zonotope.low, zonotope.high)
    for bounds, _ in (lower_bounds(known, region, c), dual.bound(c, dual.initial(c))):
        yield bounds[: len(outputs)], -bounds[len(outputs) :]


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 17])
def test_the_bounds_hold_what_float32_gives_in_any_batch_or_the_program_is_refused(seed):
    model, generator = random_program(seed), torch.Generator().manual_seed(seed)
    x = torch.rand(3, WIDTH, generator=generator)
    try:
        network = trace_network(claim_of(model, x, None, None), with_margin=True)
    except bench.NotApplicable as refusal:
        assert "does not give the model's outputs" in str(refusal)
        return
    # In a ball of almost one point, the bounds are as wide as rounding alone makes them.
    for eps in (1e-12, 0.2):
        claim = claim_of(model, x, None, None, eps=eps)
        for one, region in zip(x.split(1), regions_of(claim), strict=True):
            if eps < 1e-6:
                region.low = region.high = region.centre
            noise = torch.randn(50, WIDTH, generator=generator)
            points = claim.ball.project(one + noise, one)
            own = torch.cat([model(points), model(points[:1]), model(points[:2])])
            known = bounded(network, region)
            for low, high in ranges_of(known, region):
                assert ((low <= own) & (own <= high)).all()
