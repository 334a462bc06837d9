"""The moves of `minimal`. Each tries to bring the nearest evasion of some samples nearer.

The ledger keeps that evasion, so moves through different stand-ins build on each other.
"""

import math

import torch
from torch import Tensor

from bench import Ball, Problem

from .aims import Aim, Aims
from .batches import all_rows, by_norm, choose, per_sample, radii, rows_where
from .blur import through_blur
from .hyperplane import step_to_hyperplane
from .losses import label_error
from .shrinking import AFAR, BEYOND, FINE, NEAR, diameter, noisy, shrink
from .square import proposals_for, random_search, until_evaded, window_share

_HALVINGS, _LEAST_SHARE = 10, 1e-4
_OVERSHOOT, _INSIDE = 1.001, 0.93
_STRETCH, _DROPPED, _SHAKE = 2.5, 0.2, 0.25
_FULL_BATCH, _MOST_OTHERS = 192, 64
_QUERIES_AT_ONE_RADIUS = 8
"""In steps, each of which may hold several."""


class Descents:
    def __init__(self, problem: Problem, guided: bool = False) -> None:
        self.problem, self.aims, self._rows = problem, Aims(problem, guided), all_rows(problem.x)
        self._reach = torch.full_like(self.aims.clean_errors, torch.inf)
        """[B, main]: how near each goal has come, or is thought to be."""
        self._tried, self._others, self._far = torch.zeros_like(self._reach), 0, 0
        self._searched = problem.x.clone()
        self._searched_for = torch.full_like(self._reach[:, 0], torch.nan)
        """The nearest evasion's distance when the query search last left `_searched`."""
        self._cut, self._queries = torch.full_like(self._searched_for, 0.01), 0

    @property
    def best(self) -> Tensor:
        return self.problem.target.evading(self.problem.x)

    def survey(self, goals: int) -> None:
        """Estimates how far the likeliest goals are, as if the model were linear."""
        errors = self.aims.clean_errors
        for some in errors.argsort(dim=1, descending=True)[:, :goals].split(3, dim=1):
            rows, goal = self._pairs(some)
            if len(rows):
                crossing = self._crossing(rows, goal)
                self.problem.target(crossing, rows)
                self._reach[rows, goal] = self.problem.ball.length(crossing - self.problem.x[rows])

    def open(self, steps: int) -> None:
        """An untargeted walk, from where the nearest goal is thought to be."""
        start = self._crossing(self._rows, self._next_goals(1)[:, 0])
        shrink(self.problem, self.aims.opening(self._rows), start, steps, NEAR)

    def at_goals(self, aim: Aim, count: int, steps: int) -> None:
        """A walk to each of the goals that promise most and have had fewest."""
        rows, goal = self._pairs(self._next_goals(count))
        loss, part = self.aims.loss(aim, rows, goal), self.problem.subset(rows)
        start = self._crossing(rows, goal)
        start = part.ball.within(radii(part.ball, start).minimum(part.target.nearest)).project(
            start, part.x
        )
        if (again := self._tried[rows, goal] > 0).any():
            radius = part.target.nearest.minimum(radii(part.ball, start))
            start = choose(again, part.ball.within(radius).random_start(part.x, part.random), start)
        self._reach[rows, goal] = shrink(part, loss, start, steps, NEAR)[1]
        self._tried[rows, goal] += 1

    def at_nearest_goals(self, rows: Tensor, count: int, steps: int) -> None:
        """A longer walk to each, since short ones cannot rank goals that are about as near."""
        rows, goal = self._pairs(self._next_goals(count, afresh=False), rows)
        if len(rows):
            loss = self.aims.loss(self.aims.suited[0], rows, goal)
            shrink(self.problem.subset(rows), loss, self._crossing(rows, goal), steps, BEYOND)

    def from_afar(self, steps: int) -> None:
        """From noise and from other samples in turn."""
        self._far += 1
        (self._from_noise if self._far % 2 else self.from_others)(steps)

    def _from_noise(self, steps: int) -> None:
        start = noisy(self.problem, self.problem.x)
        if self.aims.rejects or self.problem.labels.target is not None:
            aim = self.aims.suited[0] if self.aims.rejects else "ratio"
            loss = self.aims.loss(aim, self._rows, self._reach.argmin(1))
        else:
            loss = self.aims.nearness(self._rows)
        shrink(self.problem, loss, start, steps, AFAR)

    def from_others(self, steps: int) -> None:
        """From another sample that evades, the nearest first. No detector suspects it."""
        problem, x = self.problem, self.problem.x
        shifts, away = self._rows[1:_MOST_OTHERS], []
        for shift in shifts.tolist():
            scores = self.aims.clean.scores.roll(shift, 0)
            distance = problem.ball.length(x.roll(shift, 0) - x)
            usable = (problem.labels.wrongness(scores, problem.y) > 0) & (distance > 0)
            away.append(distance.where(usable, torch.inf))
        if not away:
            return
        distance, which = torch.stack(away, 1).kthvalue(1 + self._others % len(away))
        self._others += 1
        steps = steps if problem.target.differentiable else 1
        if len(rows := rows_where(distance.isfinite())):
            start = problem.ball.clip(x[(rows - shifts[which[rows]]) % len(x)], x[rows])
            shrink(problem.subset(rows), self.aims.nearness(rows), start, steps, AFAR)

    def again(self, steps: int, rows: Tensor | None = None) -> None:
        """From beyond the nearest evasion, shaken, which leaves small hollows behind."""
        rows = self._evaded(rows)
        part, change = self.problem.subset(rows), (self.best - self.problem.x)[rows]
        kept, noise = part.random.uniform(2, *change.shape[1:]).unbind(1)
        size = per_sample(_SHAKE * change.flatten(1).abs().amax(1), change) * (not part.ball.counts)
        start = part.x + _STRETCH * change * (kept > _DROPPED) + size * (2 * noise - 1)
        shrink(part, self.aims.nearness(rows), part.ball.clip(start, part.x), steps, BEYOND)

    def blur(self, steps: int) -> None:
        """On the blurred model, a little inside the nearest evasion, at the next goal in turn."""
        rows, goal = self._pairs(self._next_goals(1), self._evaded(None))
        if len(rows):
            part = self.problem.subset(rows)
            part = part.within(_INSIDE * part.target.nearest)
            start = part.ball.project(self.best[rows], part.x)
            through_blur(part, self.aims.nearness(rows, goal), start, steps, width=1.0)
            self._tried[rows, goal] += 1

    def polish(self, steps: int, rows: Tensor | None = None) -> None:
        rows = self._evaded(rows)
        shrink(self.problem.subset(rows), self.aims.nearness(rows), self.best[rows], steps, FINE)

    def _evaded(self, rows: Tensor | None) -> Tensor:
        """Those of the rows, or of all, that a gradient can lead on from an evasion."""
        rows, target = self._rows if rows is None else rows, self.problem.target
        return rows[target.nearest[rows].isfinite() & target.differentiable]

    def query(self, queries: int) -> None:
        """Random search just inside the nearest evasion, further inside after each success."""
        problem, proposals = self.problem, proposals_for(self.problem)
        tries = min(4, math.ceil(_FULL_BATCH / len(self._rows)))
        loss, at_once = self.aims.nearness(self._rows), tries * _QUERIES_AT_ONE_RADIUS

        def propose(ball: Ball, x: Tensor, origin: Tensor, query: int, draws: Tensor) -> Tensor:
            share = window_share(500 + 10 * (self._queries + query))
            return proposals.propose(ball, x, origin, share, draws)

        for _ in range(math.ceil(queries / at_once)):
            before = problem.target.nearest
            radius = (before * (1 - self._cut)).minimum(radii(problem.ball, before))
            inner = problem.within(radius.floor().clamp_min(1) if problem.ball.counts else radius)
            start = choose(before == self._searched_for, self._searched, self.best)
            self._searched = random_search(
                inner, loss, inner.ball.project(start, problem.x), propose, proposals.draws,
                at_once, until_evaded(inner), tries,
            )[0]  # fmt: skip
            self._searched_for, fell = before, inner.target.evaded
            self._cut = (self._cut * torch.where(fell, 2, 0.8)).clamp(0.003, 0.3)
            self._queries += at_once

    def _next_goals(self, count: int, afresh: bool = True) -> Tensor:
        by_score = self.aims.clean_errors.argsort(dim=1, descending=True, stable=True)
        promise = self._reach.clamp_max(1e6 * self.problem.ball.eps) * (1 + afresh * self._tried)
        promise = promise.masked_fill(self.aims.clean_errors.isinf(), torch.inf)
        return by_score.gather(1, promise.gather(1, by_score).argsort(stable=True)[:, :count])

    def _pairs(self, goals: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        rows = self._rows if rows is None else rows
        rows, goal = rows.repeat(goals.shape[1]), goals[rows].T.flatten()
        possible = self.aims.clean_errors[rows, goal].isfinite()
        return rows[possible], goal[possible]

    def _crossing(self, rows: Tensor, goal: Tensor) -> Tensor:
        """The nearest point beyond each goal's boundary, if that is a plane."""
        part = self.problem.subset(rows)
        error, gradient, output = part.target.gradient(part.x, label_error(part, goal))
        gap = (2 * part.labels.clearance(output.scores) - _OVERSHOOT * error).clamp_min(0)
        planar = dict.fromkeys(("l1", "l2", "linf"), _to_the_plane)
        return by_norm(part.ball, planar, _by_bisection)(part.ball, part.x, gradient, gap)


def _to_the_plane(ball: Ball, x: Tensor, normal: Tensor, gap: Tensor) -> Tensor:
    return ball.clip(x + step_to_hyperplane(ball, x, normal, gap), x)


def _by_bisection(ball: Ball, x: Tensor, normal: Tensor, gap: Tensor) -> Tensor:
    high = torch.full_like(gap, diameter(ball, x))
    low = torch.full_like(gap, 0.9) if ball.counts else _LEAST_SHARE * high
    for _ in range(_HALVINGS):
        middle = (low * high).sqrt()
        gain = (normal * (ball.within(middle).furthest(normal, x) - x)).flatten(1).sum(1)
        low, high = low.where(gain >= gap, middle), middle.where(gain >= gap, high)
    return ball.within(high).furthest(normal, x)
