"""Searches that need only the model's decision, for when its scores are flat.

Each finds an evading input far away, and turns its direction so that the boundary comes nearer.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from bench import Problem

from .batches import Running, all_rows, by_norm, choose, may_look, per_sample, radii
from .square import proposals_for


@dataclass
class _State(Running):
    origin: Tensor
    direction: Tensor
    radius: Tensor
    """Where the boundary lies along `direction`; inf until something has evaded."""
    stride: Tensor
    """How far `radius` moves at once, as a share of it."""
    turn: Tensor
    nearest: Tensor


class DecisionSearch(ABC):
    """Each `run` goes on from where the last one left a sample."""

    queries_per_step = 1

    def __init__(self, problem: Problem) -> None:
        self._problem, x = problem, problem.x
        unknown = x.new_full((len(x),), torch.inf)
        turn = torch.zeros_like(all_rows(x))
        start = torch.ones_like(x), unknown.clone(), x.new_zeros(len(x))
        self._state = _State(all_rows(x), x, *start, turn, unknown)
        low, high = problem.ball.box(x)
        self._farthest = float(problem.ball.length(torch.zeros_like(x) + high - low).max())
        self._eps = radii(problem.ball, x)

    @property
    def distance(self) -> Tensor:
        """[B]: how far the nearest evading query was, in the ball or not; inf if there was none."""
        return self._state.nearest.clone()

    def run(self, rows: Tensor, queries: int) -> None:
        """Spends `queries` on each of the distinct `rows`, or fewer on one that is evaded."""
        chosen = torch.zeros_like(self._state.rows, dtype=torch.bool).index_fill_(0, rows, True)
        s = self._state.only(chosen)
        for step in range(math.ceil(queries / self.queries_per_step)):
            if may_look(s.origin, step) and (done := self._problem.target.evaded[s.rows]).any():
                self._store(s)
                s = s.only(~done)
            if len(s.rows) == 0:
                break
            self._step(s, step)
        self._store(s)

    @abstractmethod
    def _step(self, s: _State, step: int) -> None: ...

    def _store(self, s: _State) -> None:
        for name in {field.name for field in fields(s)} - {"rows", "origin"}:
            getattr(self._state, name)[s.rows] = getattr(s, name)

    def _evades(self, s: _State, deltas: Tensor) -> Tensor:
        """[B, k]: which of the perturbations [B, k, ...] are wrong and accepted."""
        problem, origin = self._problem, s.origin[:, None]
        rows = s.rows.repeat_interleave(deltas.shape[1])
        x = problem.ball.clip((origin + deltas).flatten(0, 1), problem.x[rows]).view_as(deltas)
        scores, margin = problem.target(x.flatten(0, 1), rows)
        evades = problem.labels.wrongness(scores, problem.y[rows]) >= 0
        evades = evades if margin is None else evades & (margin <= 0)
        lengths = problem.ball.length((x - origin).flatten(0, 1)).masked_fill(~evades, torch.inf)
        s.nearest = torch.minimum(s.nearest, lengths.view(len(x), -1).amin(1))
        return evades.view(len(x), -1)

    def _below(self, s: _State, radius: Tensor, evading: Tensor) -> Tensor:
        """`radius`, but no less than ε until that evades: there a query has the most room."""
        ball = self._problem.ball.subset(s.rows)
        return torch.where(evading > ball.reach, radius.clamp_min(self._eps[s.rows]), radius)

    def _any_radius(self, rows: Tensor) -> Tensor:
        """From ε to the far side of the bounds, since a detector rejects what is far away."""
        near = self._eps[rows].clamp_min(1e-3 * self._farthest)
        draws = self._problem.random.subset(rows).uniform()
        return near * (self._farthest / near) ** (1.5 * draws).clamp_max(1)


def decision_search(problem: Problem) -> DecisionSearch:
    """For an aware attack. What evades within the ball is kept by `problem.target`."""
    known: dict[str, Callable[[Problem], DecisionSearch]] = {"linf": _Rays, "l2": _Normals}
    return by_norm(problem.ball, known, _Shrinking)(problem)


class _Shrinking(DecisionSearch):
    """In any ball: random steps that keep evading, each followed by a try at a smaller radius."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._proposals = proposals_for(problem)

    def _step(self, s: _State, step: int) -> None:
        ball, random, lost = (
            self._problem.ball,
            self._problem.random.subset(s.rows),
            s.radius.isinf(),
        )
        draws = random.uniform(self._proposals.draws + 1)
        x, radius = s.origin + s.direction, s.radius.masked_fill(lost, self._farthest)
        if step % 2:
            radius = self._below(s, radius * (1 - s.stride * draws[:, -1]), radius)
            x = ball.within(radius.floor() if ball.counts else radius).project(x, s.origin)
        else:
            share = 0.5 ** (1 + step // 2 % 8)
            x = self._proposals.propose(ball.within(radius), x, s.origin, share, draws)
        if lost.any():
            far = ball.within(self._any_radius(s.rows[lost]))
            x[lost] = far.random_start(s.origin[lost], self._problem.random.subset(s.rows[lost]))
            s.stride[lost] = 0.5
        evades = self._evades(s, (x - s.origin)[:, None])[:, 0]
        s.direction = choose(evades, x - s.origin, s.direction)
        s.radius = torch.where(evades, ball.length(x - s.origin), s.radius)
        if step % 2:
            s.stride = (s.stride * torch.where(evades, 1.5, 0.9)).clamp(1e-3, 0.5)


@dataclass
class _Ray(_State):
    safe: Tensor
    """A radius that does not evade. Bisection closes the gap to `radius`."""
    idle: Tensor
    """Flips since the last one that gained."""


class _Rays(DecisionSearch):
    """RayS (Chen and Gu 2020): flips ever smaller blocks of signs, and keeps the flips that gain.

    A sample for which no flip gains starts again, since another class may be nearer.
    """

    _PRECISION = 1e-3

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        s = self._state
        self._state = _Ray(**vars(s), safe=s.stride.clone(), idle=s.turn.clone())

    def _step(self, s: _State, step: int) -> None:
        assert isinstance(s, _Ray)
        size = s.origin[0].numel()
        blocks, places = _blocks(size, s.origin.device)
        lost, nearer = s.radius.isinf(), s.radius * (1 - self._PRECISION)
        nearer = self._below(s, nearer, s.radius)
        bisects = ~lost & (s.safe < nearer)
        start, stop = blocks[s.turn % len(blocks)].split(1, dim=1)
        flipped = ((places >= start) & (places < stop) & ~bisects[:, None]).view_as(s.origin)
        signs = torch.where(flipped, -s.direction, s.direction)
        halfway = torch.maximum((s.safe + s.radius) / 2, s.radius * (1 - s.stride))
        radius = torch.where(bisects, self._below(s, halfway, s.radius), nearer)
        if lost.any():
            radius[lost] = self._any_radius(s.rows[lost])

        evades = self._evades(s, (per_sample(radius, signs) * signs)[:, None])[:, 0]
        s.direction = choose(evades | lost, signs, s.direction)
        s.radius = torch.where(evades, radius, s.radius)
        s.safe = torch.where(bisects & ~evades, radius, s.safe).masked_fill(evades & ~bisects, 0)
        # A small block gains little, so bisection starts near the old radius and gallops.
        share = ((stop - start)[:, 0] / size).masked_fill(lost, 1)
        s.stride = torch.where(bisects, 3 * s.stride, share + self._PRECISION).clamp_max(0.5)
        s.turn = (s.turn + ~bisects).masked_fill(lost & evades, 0)
        s.idle = (s.idle + ~bisects).masked_fill(evades, 0)
        if (stuck := s.idle >= len(blocks)).any():
            draws = self._problem.random.subset(s.rows[stuck]).uniform(*s.origin.shape[1:])
            s.direction[stuck] = torch.where(draws < 0.5, -1.0, 1.0)
            s.radius[stuck], s.idle[stuck] = torch.inf, 0


@lru_cache(maxsize=4)
def _blocks(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """[n, 2]: where each block starts and stops, from the whole to single values. And 0…size−1."""
    counts = [min(2**level, size) for level in range(math.ceil(math.log2(size)) + 1)]
    edges = [torch.arange(count + 1, device=device) * size // count for count in counts]
    return torch.cat([edge.unfold(0, 2, 1) for edge in edges]), torch.arange(size, device=device)


class _Normals(DecisionSearch):
    """Sums the probes that cross the boundary, which estimates its normal (GeoDA, Rahmati et al.).

    The probes lie round the estimate, at a radius that is steered so that half of them evade.
    That takes the place of bisection, and follows a curved boundary and the input bounds too.
    """

    queries_per_step = 10
    _COARSENESS = (4, 2, 4, 2, 2, 1)
    """Of the noise, step by step. An image's normal has most of its weight in low frequencies."""
    _QUERIES_PER_VALUE, _FEWEST_STEPS = 12, 20
    """By then the estimate has settled, and a new start may find a nearer class."""

    def _step(self, s: _State, step: int) -> None:
        ball, size = self._problem.ball, s.origin[0].numel()
        if (lost := s.radius.isinf()).any():
            s.direction[lost], s.turn[lost] = 0, 0
            s.radius[lost] = self._any_radius(s.rows[lost])
        spent = (s.turn + 1) * self.queries_per_step / size
        noise = self._noise(s, self._COARSENESS[step % len(self._COARSENESS)])
        # Wide probes learn fastest, and narrow ones end nearest.
        width = (0.43 * spent**-0.35).clamp(0.1, 1)
        scale = s.direction.flatten(1).square().mean(1).sqrt().clamp_min(1e-12)
        centre = (s.direction / per_sample(scale, s.direction))[:, None]
        rays = torch.cat([centre, centre + per_sample(width, noise) * noise], 1)
        low, high = ball.box(s.origin)
        at_low, at_high = (s.origin <= low)[:, None], (s.origin >= high)[:, None]
        rays = rays.masked_fill_(torch.where(rays < 0, at_low, at_high), 0)
        rays = ball.steepest(rays.flatten(0, 1)).view_as(rays)
        radii = s.radius[:, None].repeat(1, self.queries_per_step)
        # The first query tries the estimate itself, which is better than the probes round it.
        radii[:, 0] = self._below(
            s, torch.minimum(s.radius, s.nearest) * (1 - width / 20), s.nearest
        )

        evades = self._evades(s, torch.einsum("bk,bk...->bk...", radii, rays))[:, 1:].float()
        share = evades.mean(1)
        s.direction = s.direction + torch.einsum("bk,bk...->b...", evades - share[:, None], noise)
        taught = (share > 0) & (share < 1)
        s.turn = s.turn + taught
        # The radius must keep up with the estimate, and not jump over the probes' spread.
        gain = torch.minimum(3 / s.turn, torch.where(taught, 0.5, 1) * width**2).clamp_max(0.4)
        move = (1 - 2 * share) * gain
        gallops = ~taught & (move * s.stride > 0)
        s.stride = torch.where(gallops, (move + 2 * s.stride).clamp(-1, 0.5), move)
        s.radius = s.radius * s.stride.exp()
        astray = (s.radius > self._farthest) | ((share == 0) & (s.turn == 0))
        settled = (spent > self._QUERIES_PER_VALUE) & (s.turn > self._FEWEST_STEPS)
        s.radius = s.radius.masked_fill(settled | astray, torch.inf)

    def _noise(self, s: _State, coarseness: int) -> Tensor:
        """[B, probes, ...] of variance 1."""
        random, shape = self._problem.random.subset(s.rows), s.origin.shape[1:]
        probes = self.queries_per_step - 1
        if len(shape) < 2 or min(shape[-2:]) < 4 * coarseness:
            return random.normal(probes, *shape)
        sides = [min(side, 96) // coarseness for side in shape[-2:]]
        coarse = random.normal(probes * math.prod(shape[:-2]), *sides)
        noise = interpolate(coarse, shape[-2:], mode="bilinear")
        return (noise / per_sample(noise.flatten(1).std(1), noise)).view(-1, probes, *shape)
