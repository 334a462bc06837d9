"""Compares a traced network with the model that the judge runs."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import bench

from .activations.entries import activations_of
from .network import Network
from .regions import Region
from .trace_hazards import run_leaky

_CHECKED_AT_ONCE = 32
_RANDOM_POINTS = 4
_FEW_STEPS = 4 * 2.0**-23
_SAFETY = 4.0
"""A safety factor, since an error that is measured at a few points is no bound."""


class Outputs(nn.Module):
    """[B, labels] of scores, followed by the margin if it is wanted."""

    def __init__(self, claim: bench.Claim, with_margin: bool) -> None:
        super().__init__()
        self.model, self.margin, self.with_margin = claim.model, claim.margin, with_margin

    def forward(self, x: Tensor) -> Tensor:
        returned = self.model(x.clone())
        scores, margin = (returned, None) if isinstance(returned, Tensor) else returned
        if self.with_margin and self.margin is not None:
            margin = self.margin(scores)
        if self.with_margin and margin is not None:
            return torch.cat([scores, margin[:, None]], 1)
        return scores


def check_trace(
    claim: bench.Claim, module: Outputs, graph: Callable[[Tensor], Tensor], network: Network
) -> None:
    """Raises `NotApplicable` unless all three are one function. `graph` takes a batch of one."""
    generator = torch.Generator().manual_seed(0)
    origin = claim.ball.origin_of(claim.x)
    away = claim.ball.furthest(torch.randn(origin.shape, generator=generator).to(origin), origin)
    away = claim.ball.inputs(away, claim.x)
    points = torch.stack([claim.x, away], 1).flatten(0, 1)
    noise = _noise(network, points[:_CHECKED_AT_ONCE], generator)
    with claim.traced():
        for x in points.split(min(_CHECKED_AT_ONCE, claim.batch_size)):
            _compare(network.run(x.flatten(1).cpu().double()), module(x), len(x), noise)
        # Neighbours in a batch must differ, also where all the samples are the same.
        few = torch.stack([claim.x[0], away[0], (claim.x[0] + away[-1]) / 2])
        names = activations_of(claim).keys()
        expected = torch.cat([run_leaky(graph, one, names) for one in few.split(1)])
        for size in sorted({min(size, claim.batch_size) for size in (1, 2, 3, claim.batch_size)}):
            rows = torch.arange(size) % len(few)
            _compare(expected[rows], run_leaky(module, few[rows], names), size, noise)


def _noise(network: Network, x: Tensor, generator: torch.Generator) -> Tensor:
    """[outputs]: what a few float32 steps in each input do. It counts where large terms cancel."""
    x = x.flatten(1).cpu().double()
    moved = x * (1 + _FEW_STEPS * torch.randn(x.shape, generator=generator).sign())
    return (network.run(moved) - network.run(x)).abs().amax(0)


def _compare(trace: Tensor, own: Tensor, batch: int, noise: Tensor) -> None:
    trace, own = trace.cpu().double(), own.cpu().double()
    tolerance = 1e-4 * (own.abs() + own.abs().median()) + 1e-5
    if trace.shape != own.shape or not ((trace - own).abs() <= tolerance + noise).all():
        raise bench.NotApplicable(
            f"the traced graph does not give the model's outputs in a batch of {batch}"
        )


def translation_error(
    claim: bench.Claim, network: Network, region: Region, faces: Tensor, worst: Tensor
) -> Tensor:
    """[faces]: by how much the network may overstate each of the judged model's faces·outputs.

    It is measured at the sample, at random points of the region's edge, and at the points `worst`
    [N, inputs], where errors that are small for each input can add up.
    """
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(_RANDOM_POINTS, network.inputs, generator=generator).double()
    points = region.inside(torch.cat([region.centre[None], region.point(directions), worst]))
    x = points.reshape(-1, *claim.x.shape[1:]).to(claim.x)
    if claim.ball.domain.levels or isinstance(claim.ball, bench.TableBall):
        x = claim.ball.domain.nearest(x)
    module = Outputs(claim, with_margin=faces.shape[1] > claim.y.shape[1])
    own = torch.cat([module(part) for part in x.split(claim.batch_size)]).cpu().double()
    excess = (network.run(x.flatten(1).cpu().double()) - own) @ faces.T
    return _SAFETY * excess.amax(0).clamp_min(0).nan_to_num(torch.inf, torch.inf)
