"""The dual bound against a fine grid: for any variables, and for optimised ones."""

import pytest
import torch
from claims import GRID, Lambda, claim_of, random_network
from torch import nn

from bench_plugins.certifiers.crown.dual import Dual
from bench_plugins.certifiers.crown.dual_ascent import optimise
from bench_plugins.certifiers.crown.folding import folded
from bench_plugins.certifiers.crown.neuron_bounds import bounded, lower_bounds
from bench_plugins.certifiers.crown.regions import regions_of
from bench_plugins.certifiers.crown.tracing import trace_network

pytestmark = pytest.mark.slow

RATES = [0.4 * 0.93**step for step in range(30)]


def body():
    layers = [nn.Linear(2, 7), nn.LeakyReLU(0.1), nn.Linear(7, 6), Lambda(lambda z: (4 * z).tanh())]
    return [
        *layers,
        nn.Linear(6, 6),
        nn.ReLU(),
        nn.Linear(6, 5),
        Lambda(lambda z: 4 * z),
        nn.GELU(),
    ]


@pytest.fixture(scope="module")
def traced():
    model = random_network(body, 3, seed=0)
    return model, trace_network(claim_of(model, torch.rand(2, 2), None, None), with_margin=True)


def neurons_at(zonotope, x):
    generators, found = x.double() - zonotope.middle, []
    for stage in zonotope.stages:
        found.append(z := stage.z.at(generators))
        residual = stage.activation(z) - stage.band.slope * z - stage.band.lift
        generators = torch.cat([generators, residual], 1)
    return torch.cat(found, 1)


def optimised(zonotope, low, high, c):
    search = Dual(zonotope.single, low.float(), high.float())
    return optimise(search, c.float(), search.initial(c.float()), RATES).variables.double()


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_no_variables_give_a_bound_above_the_least_value_in_a_branch(traced, norm):
    (model, network), generator = traced, torch.Generator().manual_seed(0)
    x = torch.tensor([[0.5, 0.5], [0.1, 0.8], [0.9, 0.35]])
    claim = claim_of(model, x, None, None, norm, 0.3)
    for one, region in zip(x, regions_of(claim), strict=True):
        points = GRID[claim.ball.length(GRID - one) <= 0.3]
        zonotope = folded(bounded(network, region), region, range(len(network.layers)))
        z = neurons_at(zonotope, points)
        assert ((zonotope.low <= z) & (z <= zonotope.high)).all()
        # Each branch is split a few times, on the side of one point of the grid.
        c, cut = (
            torch.randn(60, 3, generator=generator).double(),
            zonotope.envelope(zonotope.low, zonotope.high).split_point,
        )
        inside = z[torch.randint(len(z), (60,), generator=generator)]
        split = torch.rand(inside.shape, generator=generator) < 0.15
        low = torch.where(split & (inside >= cut), cut, zonotope.low)
        high = torch.where(split & (inside < cut), cut, zonotope.high)
        within = ((low[:, None] <= z) & (z <= high[:, None])).all(2)
        least = (c @ model(points).double().T).masked_fill(~within, torch.inf).amin(1)
        dual, best = Dual(zonotope, low, high), optimised(zonotope, low, high, c)
        for noise in (0, 0.05, 0.5, 3):
            moved = best + noise * torch.randn(best.shape, generator=generator)
            assert (dual.bound(c, moved)[0] <= least).all()


@pytest.mark.parametrize(("norm", "gain"), [("linf", 0.6), ("l2", 0.9)])
def test_cuts_go_beyond_the_best_bound_from_lines(norm, gain):
    """−Σ|wᵢ·x| on a ball round 0. Each chord is flat, so lines give −Σ‖wᵢ‖ and no more."""
    weights = torch.randn(12, 40, generator=torch.Generator().manual_seed(0)) / 12
    steep = torch.ones(40, 1)

    def score(x):
        return x @ steep - (x @ weights.T).abs().sum(1, keepdim=True)

    claim = claim_of(Lambda(score), torch.zeros(1, 40), None, None, norm, 1.0, bounds=((-1, 1),))
    (region,), c = regions_of(claim), torch.ones(1, 1).double()
    known = bounded(trace_network(claim, with_margin=True), region)
    zonotope, lines = folded(known, region), lower_bounds(known, region, c)[0]
    order = 1 if norm == "linf" else 2
    assert torch.allclose(lines.float(), -steep.norm(order) - weights.norm(order, 1).sum(), 1e-3)
    dual = Dual(zonotope, zonotope.low, zonotope.high)
    cuts = dual.bound(c, optimised(zonotope, zonotope.low, zonotope.high, c))[0]
    attained = score(claim.ball.furthest(-steep.T, claim.x))
    assert 0 <= attained - cuts <= gain * (attained - lines)
