"""GeoDA (Rahmati et al. 2020), in L2: the probes that cross the boundary sum to its normal.

The probes lie round the estimate, at a radius that is steered so that half of them evade. That
takes the place of bisection, and follows a curved boundary and the input bounds too.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from bench import Problem

from ..batches import per_sample
from ..driver import Best
from .decision_based import RayState, ResumedLoop, not_under_eps, query, random_radius

_PROBES = 9
"""In each step, beside one query of the estimate itself."""
_COARSENESS = (4, 2, 4, 2, 2, 1)
"""Of the noise, step by step. An image's normal has most of its weight in low frequencies."""
_QUERIES_PER_VALUE, _FEWEST_STEPS = 12, 20
"""By then the estimate has settled, and a new start may find a nearer class."""


def geoda(problem: Problem, queries: int, memory: dict[str, Tensor]) -> Best:
    """The nearest evading point, however far, and minus its distance."""
    farthest, size = problem.ball.diameter(problem.x), problem.x[0].numel()
    loop = ResumedLoop(problem, RayState.first(problem), memory)
    for step, s in loop.steps(queries // (1 + _PROBES)):
        if (lost := s.radius.isinf()).any():
            s.direction[lost], s.turn[lost] = 0, 0
            s.radius[lost] = random_radius(problem, s.rows[lost])
        spent = (s.turn + 1) * (1 + _PROBES) / size
        noise = _noise(problem, s, _COARSENESS[step % len(_COARSENESS)])
        # Wide probes learn fastest, and narrow ones end nearest.
        width = (0.43 * spent**-0.35).clamp(0.1, 1)
        evades = query(problem, s, _probes(s, noise, width))[:, 1:].float()
        share = evades.mean(1)
        s.direction = s.direction + torch.einsum("bk,bk...->b...", evades - share[:, None], noise)
        mixed = (share > 0) & (share < 1)
        s.turn = s.turn + mixed
        # The radius must keep up with the estimate, and not jump over the probes' spread.
        gain = torch.minimum(3 / s.turn, torch.where(mixed, 0.5, 1) * width**2).clamp_max(0.4)
        move = (1 - 2 * share) * gain
        gallops = ~mixed & (move * s.stride > 0)
        s.stride = torch.where(gallops, (move + 2 * s.stride).clamp(-1, 0.5), move)
        s.radius = s.radius * s.stride.exp()
        astray = (s.radius > farthest) | ((share == 0) & (s.turn == 0))
        settled = (spent > _QUERIES_PER_VALUE) & (s.turn > _FEWEST_STEPS)
        s.radius = s.radius.masked_fill(settled | astray, torch.inf)
    return loop.best()


def _probes(s: RayState, noise: Tensor, width: Tensor) -> Tensor:
    """[B, 1 + probes, ...]: the perturbations along the estimate, and round it."""
    scale = s.direction.flatten(1).square().mean(1).sqrt().clamp_min(1e-12)
    centre = (s.direction / per_sample(scale, s.direction))[:, None]
    rays = torch.cat([centre, centre + per_sample(width, noise) * noise], 1)
    low, high = s.ball.box(s.origin)
    at_low, at_high = (s.origin <= low)[:, None], (s.origin >= high)[:, None]
    rays = rays.masked_fill_(torch.where(rays < 0, at_low, at_high), 0)
    rays = s.ball.steepest(rays.flatten(0, 1)).view_as(rays)
    radii, nearest = s.radius[:, None].repeat(1, 1 + _PROBES), -s.best_value
    # The estimate is better than the probes round it, so it is tried a little nearer.
    radii[:, 0] = not_under_eps(s, torch.minimum(s.radius, nearest) * (1 - width / 20), nearest)
    return torch.einsum("bk,bk...->bk...", radii, rays)


def _noise(problem: Problem, s: RayState, coarseness: int) -> Tensor:
    """[B, probes, ...] of variance 1."""
    random, shape = problem.random.subset(s.rows), s.origin.shape[1:]
    if len(shape) < 2 or min(shape[-2:]) < 4 * coarseness:
        return random.normal(_PROBES, *shape)
    sides = [min(side, 96) // coarseness for side in shape[-2:]]
    coarse = random.normal(_PROBES * math.prod(shape[:-2]), *sides)
    noise = interpolate(coarse, shape[-2:], mode="bilinear")
    return (noise / per_sample(noise.flatten(1).std(1), noise)).view(-1, _PROBES, *shape)
