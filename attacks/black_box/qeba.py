"""QEBA (Li et al. 2020): the boundary's normal, from decisions at low-frequency probes round it.

Here the estimate is never thrown away. It is a Gaussian belief about a plane, with a variance for
each frequency, which every answer updates (assumed density filtering, Opper 1998). Probes lie on
that plane, where either answer is as likely, so each is worth a bit and no bisection is needed.
"""

import math
from statistics import NormalDist

import torch
from torch import Tensor

from ..batches import per_sample
from .dct_basis import Spectrum
from .queried_sample import Found, QueriedSample, Request, Run

NAME = "qeba"
_WIDTH = 0.8
"""How far the probes lie to the side, as a share of the way to the plane."""
_FIRST_COSINE, _MOST_COSINE = 5.0, 0.4
"""Between the normal and the way to the start: in units of a random direction's, and at most."""
_TRUST = 2.0
"""How much better a surrogate's way is thought to be."""
_DRIFT = 0.03
"""The share of the belief that is forgotten for each query a dimension, since boundaries curve."""
_ROUGHNESS = 0.05
"""The share of a normal's weight that no plane explains."""
_SHARPNESS = 1.5
"""Probes favour the least known frequencies, by this power of their variance."""
_SOFTNESS = 0.25
"""In L∞, the share of the mean slope under which a value does not go all the way."""
_WITHIN_REACH = 1.25
"""In ε: the plane's distance from which the ball's best point is worth a query in each step."""
_NEWTON_STEPS = 3
_MOST_MISSES = 6
_NORMAL = NormalDist()


class Plane:
    """The belief: points evade where ⟨normal, point − origin⟩ > offset.

    The normal's prior is the spectrum. What the answers add to that is kept apart, as a precision
    and a pull for each coefficient, since the spectrum changes as it learns from them.
    A `trusted` start lies along a surrogate's gradient.
    """

    def __init__(
        self, sample: QueriedSample, spectrum: Spectrum, start: Found, trusted: bool
    ) -> None:
        self._spectrum, self.basis = spectrum, spectrum.basis
        way = self.basis.coefficients(start.point - sample.origin)[0]
        cosine = min(_MOST_COSINE, (_TRUST if trusted else 1) * _FIRST_COSINE / math.sqrt(len(way)))
        self._guess = cosine * way / way.norm().clamp_min(1e-30)
        self._precision, self._pull = torch.zeros_like(way), torch.zeros_like(way)
        self._anchor = way
        """A point of the plane, less the origin."""
        self._shared = torch.zeros(2, len(way)).to(way)
        self.distance, self.queries = start.length, 0
        self._misses = 0
        """The steps in a row whose probes all evaded or, below 0, all held."""
        self.refresh()

    def refresh(self) -> None:
        self.variance = 1 / (1 / self._spectrum.weights + self._precision)
        self.mean = self._guess + self.variance * self._pull
        self.offset = float(self.mean @ self._anchor)

    @property
    def is_lost(self) -> bool:
        return abs(self._misses) > _MOST_MISSES or not self.offset > 0

    def update(self, moves: Tensor, evades: Tensor) -> None:
        """From the answers at the origin plus `moves` [k, ...], which lie on the plane."""
        coefficients = self.basis.coefficients(moves)
        centre, count = coefficients.mean(0), len(moves)
        aside, share = coefficients - centre, float(evades.float().mean())
        squares = aside.square().sum(0)
        unknown = self.variance + _ROUGHNESS * self._spectrum.weights
        spread = math.sqrt(float(squares @ unknown) / (count - 1)) + 1e-15
        self.queries += count
        if share in (0, 1):
            side = 1 if share else -1
            self._misses = self._misses + side if self._misses * side > 0 else side
            shift = 1.5 * max(spread / self.offset, 0.01) * 2 ** (abs(self._misses) - 1)
            self._anchor = self._anchor * (1 - side * min(shift, 0.5))
        else:
            # In units of the spread, the probes' centre lies this far past the true boundary.
            past = _NORMAL.inv_cdf(share)
            chance, density = _NORMAL.cdf(past), _NORMAL.pdf(past)
            weight = density / (chance * (1 - chance)) / spread
            precision = density * weight / spread * squares
            pull = weight * ((evades.float() - share) @ aside)
            kept = math.exp(-_DRIFT * count / len(centre))
            self._pull = kept * (self._pull + pull + precision * (self.mean - self._guess))
            self._guess = self._guess * kept
            self._precision = kept * (self._precision + precision)
            offset = max(float(self.mean @ centre), 1e-15)
            self._anchor, self._misses = centre * max(1 - past * spread / offset, 0.5), 0
        self.refresh()

    def share(self) -> None:
        """Tells the spectrum what it has learnt since the last time, less the noise in that."""
        weights, precision = self._spectrum.weights, self._precision
        trust = (weights / (1 + weights * precision)).square()
        shared = torch.stack([self._pull.square() - precision, precision.square()]) * trust
        self._spectrum.add(*(shared - self._shared))
        self._shared = shared


def qeba(sample: QueriedSample, plane: Plane, queries: float) -> Run[None]:
    """Improves the plane, and tries its nearest point whenever that may be near enough."""
    stop = plane.queries + queries
    while plane.queries < stop and not plane.is_lost:
        normal = plane.basis.directions(plane.mean[None])
        probes = _probes(sample, plane, normal)
        plane.distance = _distance(sample, plane, normal)
        points = probes
        if plane.distance < _WITHIN_REACH * sample.goal:
            points = torch.cat([probes, sample.furthest(normal, sample.goal)])
        elif plane.distance < sample.distance and sample.goal == 0:
            radius = plane.distance + float(sample.uniform()) * (sample.distance - plane.distance)
            points = torch.cat([probes, sample.furthest(normal, radius)])
        answers = yield Request(NAME, points)
        evades = answers.evades[: len(probes)]
        plane.update(probes - sample.origin, evades)
        if evades.any():
            sample.estimate = min(sample.estimate, plane.distance)
    plane.share()


def _distance(sample: QueriedSample, plane: Plane, normal: Tensor) -> float:
    """To the plane, in the ball's norm. One step of a fixed-point iteration from the last value."""
    gain = float(((sample.furthest(normal, plane.distance) - sample.origin) * normal).sum())
    return min(plane.distance * plane.offset / max(gain, 1e-30), sample.diameter)


def _probes(sample: QueriedSample, plane: Plane, normal: Tensor) -> Tensor:
    """Points of the plane and the box, round its nearest one."""
    (low, high), origin = sample.box, sample.origin
    way = normal
    if sample.ball.order == math.inf:  # each value's sign, as far as it is known
        way = (normal / normal.abs().mean() / _SOFTNESS).tanh()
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
