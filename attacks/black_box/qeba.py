"""QEBA (Li et al. 2020): the boundary's normal, from decisions at low-frequency probes round it.

Here the estimate is never thrown away. It is a Gaussian belief about a plane, with a variance for
each frequency, which every answer updates (assumed density filtering, Opper 1998). Probes lie on
that plane, where either answer is as likely, so each is worth a bit and no bisection is needed.
"""

import math

import torch
from torch import Tensor

from ..batches import per_sample
from .dct_basis import Basis
from .queried_sample import Found, QueriedSample, Request, Run

NAME = "qeba"
_WIDTH = 0.5
"""How far the probes lie to the side, as a share of their distance from the clean input."""
_FIRST_COSINE = 3.0
"""Between the normal and the way to the start, in units of that of a random direction."""
_DRIFT = 0.02
"""The share of the belief that is forgotten for each query a dimension, as boundaries curve."""
_SHARPNESS = 1.0
_GAIN = 0.7
_WITHIN_REACH = 1.25
_NEWTON_STEPS = 3
_MOST_MISSES = 6


class Plane:
    """The belief: points evade where ⟨normal, point − origin⟩ > offset. The normal has length 1."""

    def __init__(self, sample: QueriedSample, basis: Basis, start: Found) -> None:
        self.basis, self.start = basis, start
        self.dimensions = float(1 / basis.weights.square().sum())
        way = start.point - sample.origin
        cosine = min(0.6, _FIRST_COSINE / math.sqrt(self.dimensions))
        mean = basis.coefficients(way)[0]
        self.mean = cosine * mean / mean.norm().clamp_min(1e-30)
        self.variance = (1 - cosine**2) * basis.weights
        self.offset = float((self.normal * way).sum())
        self.distance, self.queries, self.misses = start.length, 0, 0
        """`misses` counts the steps in a row whose probes all evaded, or below 0, all held."""

    @property
    def normal(self) -> Tensor:
        return self.basis.directions(self.mean[None])

    @property
    def is_lost(self) -> bool:
        return abs(self.misses) > _MOST_MISSES or not self.offset > 0

    def update(self, moves: Tensor, evades: Tensor) -> None:
        """From the answers at the origin plus `moves` [k, ...], which lie on the plane."""
        coefficients = self.basis.coefficients(moves)
        centre, count = coefficients.mean(0), len(moves)
        aside, share = coefficients - centre, float(evades.float().mean())
        spread = math.sqrt(float((aside.square() @ self.variance).sum()) / (count - 1)) + 1e-30
        self.queries += count
        if share in (0, 1):
            side = 1 if share else -1
            self.misses = self.misses + side if self.misses * side > 0 else side
            shift = max(spread, 0.01 * self.offset) * 1.5 * 2 ** (abs(self.misses) - 1)
            self.offset -= side * min(shift, self.offset / 2)
            return
        # In units of the spread, the probes' centre lies this far past the true boundary.
        past = _GAIN * math.sqrt(2) * float(torch.erfinv(torch.tensor(2 * share - 1)))
        density = math.exp(-(past**2) / 2) / math.sqrt(2 * math.pi)
        chance = (1 + math.erf(past / math.sqrt(2))) / 2
        weight = density / (chance * (1 - chance))
        self.mean = self.mean + self.variance * ((evades.float() - share) @ aside) * weight / spread
        learnt = density * weight * self.variance * aside.square().sum(0) / spread**2
        self.variance = self.variance * (-learnt).exp()
        self.variance += _DRIFT * count / self.dimensions * self.basis.weights
        self.offset, self.misses = float(self.mean @ centre) - past * spread, 0
        # Decisions say nothing of the normal's length.
        length = math.sqrt(float(self.mean.square().sum() + self.variance.sum()))
        self.mean, self.variance = self.mean / length, self.variance / length**2
        self.offset /= length


def qeba(sample: QueriedSample, plane: Plane, queries: float) -> Run[None]:
    """Improves the plane, and tries its nearest point whenever that may be near enough."""
    stop = plane.queries + queries
    while plane.queries < stop and not plane.is_lost:
        normal = plane.normal
        probes = _probes(sample, plane, normal)
        plane.distance = _distance(sample, plane, normal)
        sample.estimate = min(sample.estimate, plane.distance)
        points = probes
        if plane.distance < _WITHIN_REACH * sample.goal:
            points = torch.cat([probes, sample.furthest(normal, sample.goal)])
        elif plane.distance < sample.distance and sample.goal == 0:
            radius = plane.distance + float(sample.uniform()) * (sample.distance - plane.distance)
            points = torch.cat([probes, sample.furthest(normal, radius)])
        answers = yield Request(NAME, points)
        plane.update(probes - sample.origin, answers.evades[: len(probes)])


def _distance(sample: QueriedSample, plane: Plane, normal: Tensor) -> float:
    """To the plane, in the ball's norm. One step of a fixed-point iteration from the last value."""
    gain = float(((sample.furthest(normal, plane.distance) - sample.origin) * normal).sum())
    return min(plane.distance * plane.offset / max(gain, 1e-30), sample.diameter)


def _probes(sample: QueriedSample, plane: Plane, normal: Tensor) -> Tensor:
    """Points of the plane and the box, round its nearest one."""
    (low, high), origin = sample.box, sample.origin
    way = normal
    if sample.ball.order == math.inf:  # each value's sign, as far as it is known
        way = (normal / math.sqrt(float(plane.variance.sum()) / sample.size) / _SOFT).tanh()
        way = (normal / normal.abs().mean() / _SOFT).tanh()
    noise = sample.normal(sample.at_once, len(plane.basis))
    noise = plane.basis.directions(noise * (plane.variance / plane.variance.max()) ** _SHARPNESS)
    noise = noise * (_WIDTH * way.norm() / per_sample(noise.flatten(1).norm(dim=1), noise))
    rays = (way + noise).flatten(1)
    normal, least, most = normal.flatten(), (low - origin).flatten(), (high - origin).flatten()
    time = plane.offset / (rays @ normal).clamp_min(1e-30)
    for _ in range(_NEWTON_STEPS):
        moves = time[:, None] * rays
        clipped = moves.clamp(least, most)
        slope = (rays * (clipped == moves)) @ normal
        step = (plane.offset - clipped @ normal) / slope.clamp_min(1e-30)
        time = time + step.clamp(-time / 2, 2 * time)
    points = origin + (time[:, None] * rays).view_as(noise).nan_to_num(0)
    return sample.on_levels(points.clamp(low, high))


_SOFT = 0.5
