"""RayS (Chen and Gu 2020), in L∞: flips ever smaller blocks of signs, and keeps those that gain.

A sample for which no flip gains starts again, since another class may be nearer.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Problem

from ..batches import choose, per_sample
from ..driver import Best
from .decision_based import RayState, ResumedLoop, not_under_eps, query, random_radius

_PRECISION = 1e-3


@dataclass(kw_only=True)
class _State(RayState):
    safe: Tensor
    """A radius that does not evade. Bisection closes the gap to `radius`."""
    idle: Tensor
    """Flips since the last one that gained."""


def rays(problem: Problem, queries: int, memory: dict[str, Tensor]) -> Best:
    """The nearest evading point, however far, and minus its distance."""
    size, zeros = problem.x[0].numel(), problem.x.new_zeros(len(problem.x))
    blocks, places = _blocks(size, zeros.device), torch.arange(size, device=zeros.device)
    loop = ResumedLoop(problem, _State.first(problem, safe=zeros, idle=zeros.long()), memory)
    for _, s in loop.steps(queries):
        lost, nearer = s.radius.isinf(), not_under_eps(s, s.radius * (1 - _PRECISION), s.radius)
        bisects = ~lost & (s.safe < nearer)
        first, stop = blocks[s.turn % len(blocks)].split(1, dim=1)
        flipped = ((places >= first) & (places < stop) & ~bisects[:, None]).view_as(s.origin)
        signs = torch.where(flipped, -s.direction, s.direction)
        halfway = torch.maximum((s.safe + s.radius) / 2, s.radius * (1 - s.stride))
        radius = torch.where(bisects, not_under_eps(s, halfway, s.radius), nearer)
        if lost.any():
            radius[lost] = random_radius(problem, s.rows[lost])

        evades = query(problem, s, (per_sample(radius, signs) * signs)[:, None])[:, 0]
        s.direction = choose(evades | lost, signs, s.direction)
        s.radius = torch.where(evades, radius, s.radius)
        s.safe = torch.where(bisects & ~evades, radius, s.safe).masked_fill(evades & ~bisects, 0)
        # A small block gains little, so bisection starts near the old radius and gallops.
        share = ((stop - first)[:, 0] / size).masked_fill(lost, 1)
        s.stride = torch.where(bisects, 3 * s.stride, share + _PRECISION).clamp_max(0.5)
        s.turn = (s.turn + ~bisects).masked_fill(lost & evades, 0)
        s.idle = (s.idle + ~bisects).masked_fill(evades, 0)
        if (stuck := s.idle >= len(blocks)).any():
            draws = problem.random.subset(s.rows[stuck]).uniform(*s.origin.shape[1:])
            s.direction[stuck] = torch.where(draws < 0.5, -1.0, 1.0)
            s.radius[stuck], s.idle[stuck] = torch.inf, 0
    return loop.best()


def _blocks(size: int, device: torch.device) -> Tensor:
    """[n, 2]: where each block starts and stops, from the whole input to single values."""
    counts = [min(2**level, size) for level in range(math.ceil(math.log2(size)) + 1)]
    edges = [torch.arange(count + 1, device=device) * size // count for count in counts]
    return torch.cat([edge.unfold(0, 2, 1) for edge in edges])
