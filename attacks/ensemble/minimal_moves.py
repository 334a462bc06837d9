"""The moves of `minimal`. Each tries to bring the nearest evasion of some samples nearer.

The ledger keeps that evasion, so moves through different stand-ins build on each other.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bench import Ball, Problem, Trial

from ..batches import all_rows, by_norm, choose, per_sample, radii, rows_where
from ..black_box.square import proposals_for, random_search, window_share
from ..driver import once_evaded
from ..gradient.fmn import AFAR, BEYOND, FINE, NEAR, fmn, noisy
from ..gradient.hyperplane import step_to_hyperplane
from ..gradient.smoothed_pgd import smoothed_pgd
from ..losses import Loss, LossTowards, dlr, label_error
from .evasion_loss import EvasionLoss
from .searches import BOUNDARY, GEODA, RAYS, against_rejection

_HALVINGS, _LEAST_SHARE = 10, 1e-4
_OVERSHOOT, _INSIDE = 1.001, 0.93
_STRETCH, _DROPPED, _SHAKE = 2.5, 0.2, 0.25
_FULL_BATCH, _MOST_OTHERS = 192, 64
_QUERIES_AT_ONE_RADIUS = 8
"""In steps, each of which may hold several."""


class Moves:
    """On one view, which is its problem's target."""

    def __init__(self, problem: Problem, stand_in: bool = False) -> None:
        self.problem, self.loss = problem, EvasionLoss(problem, stand_in)
        self.class_losses: list[LossTowards | None] = [label_error]
        """What runs towards a class follow, the likeliest first. None is the evasion loss."""
        if self.loss.rejects:
            self.class_losses = [*(loss for _, loss in against_rejection(problem)), None]
        self.decision_search = next(one for one in (RAYS, GEODA, BOUNDARY) if one.works(problem))
        self._rows = all_rows(problem.x)
        classes, loss = self.loss.clean_errors.argmax(1), self.loss.of(self._rows)
        self._trial = Trial(best=problem.x, classes=classes, loss=loss, passes=0)
        """For the search by decisions, whose memory it holds."""
        self._reach = torch.full_like(self.loss.clean_errors, torch.inf)
        """[B, main]: how near each class has come, or is thought to be."""
        self._tried, self._others, self._far = torch.zeros_like(self._reach), 0, 0
        self._searched = problem.x.clone()
        self._searched_for = torch.full_like(self._reach[:, 0], torch.nan)
        """The nearest evasion's distance when the query search last left `_searched`."""
        self._cut, self._queries = torch.full_like(self._searched_for, 0.01), 0

    @property
    def best(self) -> Tensor:
        return self.problem.target.evading(self.problem.x)

    def survey(self, count: int) -> None:
        """Estimates how far the likeliest classes are, as if the model were linear."""
        errors = self.loss.clean_errors
        for some in errors.argsort(dim=1, descending=True)[:, :count].split(3, dim=1):
            rows, classes = self._pairs(some)
            if len(rows):
                crossing = self._crossing(rows, classes)
                self.problem.target(crossing, rows)
                change = crossing - self.problem.x[rows]
                self._reach[rows, classes] = self.problem.ball.length(change)

    def open(self, steps: int) -> None:
        """An untargeted run, from where the nearest class is thought to be."""
        start = self._crossing(self._rows, self._next_classes(1)[:, 0])
        fmn(self.problem, self.loss.opening(self._rows), start, steps, NEAR)

    def towards_classes(self, towards: LossTowards | None, count: int, steps: int) -> None:
        """A run to each of the classes that promise most and have had fewest."""
        rows, classes = self._pairs(self._next_classes(count))
        loss, part = self._loss(towards, rows, classes), self.problem.subset(rows)
        start = self._crossing(rows, classes)
        ball = part.ball.within(radii(part.ball, start).minimum(part.target.nearest))
        start = ball.project(start, part.x)
        if (again := self._tried[rows, classes] > 0).any():
            start = choose(again, ball.random_start(part.x, part.random), start)
        self._reach[rows, classes] = -fmn(part, loss, start, steps, NEAR).value
        self._tried[rows, classes] += 1

    def towards_nearest_classes(self, rows: Tensor, count: int, steps: int) -> None:
        """A longer run to each, since short ones cannot rank classes that are about as near."""
        rows, classes = self._pairs(self._next_classes(count, afresh=False), rows)
        if len(rows):
            loss = self._loss(self.class_losses[0], rows, classes)
            fmn(self.problem.subset(rows), loss, self._crossing(rows, classes), steps, BEYOND)

    def from_afar(self, steps: int) -> None:
        """From noise and from other samples in turn."""
        self._far += 1
        (self._from_noise if self._far % 2 else self.from_other_samples)(steps)

    def _from_noise(self, steps: int) -> None:
        start = noisy(self.problem)
        if self.loss.rejects or self.problem.labels.target is not None:
            towards = self.class_losses[0] if self.loss.rejects else dlr
            loss = self._loss(towards, self._rows, self._reach.argmin(1))
        else:
            loss = self.loss.of(self._rows)
        fmn(self.problem, loss, start, steps, AFAR)

    def from_other_samples(self, steps: int) -> None:
        """From another sample that evades, the nearest first. No detector suspects it."""
        problem, x = self.problem, self.problem.x
        shifts, away = self._rows[1:_MOST_OTHERS], []
        for shift in shifts.tolist():
            scores = self.loss.clean.scores.roll(shift, 0)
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
            fmn(problem.subset(rows), self.loss.of(rows), start, steps, AFAR)

    def restart(self, steps: int, rows: Tensor | None = None) -> None:
        """From beyond the nearest evasion, shaken, which leaves shallow local optima behind."""
        rows = self._evaded(rows)
        part, change = self.problem.subset(rows), (self.best - self.problem.x)[rows]
        kept, noise = part.random.uniform(2, *change.shape[1:]).unbind(1)
        size = per_sample(_SHAKE * change.flatten(1).abs().amax(1), change) * (not part.ball.counts)
        start = part.x + _STRETCH * change * (kept > _DROPPED) + size * (2 * noise - 1)
        fmn(part, self.loss.of(rows), part.ball.clip(start, part.x), steps, BEYOND)

    def smoothed(self, steps: int) -> None:
        """Smoothed PGD, a little inside the nearest evasion, at the next class in turn."""
        rows, classes = self._pairs(self._next_classes(1), self._evaded(None))
        if len(rows):
            part = self.problem.subset(rows)
            part = part.within(_INSIDE * part.target.nearest)
            start = part.ball.project(self.best[rows], part.x)
            smoothed_pgd(part, self.loss.of(rows, classes), start, steps, first_step=0.6, width=1.0)
            self._tried[rows, classes] += 1

    def polish(self, steps: int, rows: Tensor | None = None) -> None:
        rows = self._evaded(rows)
        fmn(self.problem.subset(rows), self.loss.of(rows), self.best[rows], steps, FINE)

    def _evaded(self, rows: Tensor | None) -> Tensor:
        """Those of the rows, or of all, that a gradient can lead on from an evasion."""
        rows, target = self._rows if rows is None else rows, self.problem.target
        return rows[target.nearest[rows].isfinite() & target.differentiable]

    def square(self, queries: int) -> None:
        """Random search just inside the nearest evasion, further inside after each success."""
        problem, proposals = self.problem, proposals_for(self.problem)
        tries = min(4, math.ceil(_FULL_BATCH / len(self._rows)))
        loss, at_once = self.loss.of(self._rows), tries * _QUERIES_AT_ONE_RADIUS

        def propose(ball: Ball, x: Tensor, origin: Tensor, query: int, draws: Tensor) -> Tensor:
            share = window_share(500 + 10 * (self._queries + query))
            return proposals.propose(ball, x, origin, share, draws)

        for _ in range(math.ceil(queries / at_once)):
            before = problem.target.nearest
            radius = (before * (1 - self._cut)).minimum(radii(problem.ball, before))
            inner = problem.within(radius.floor().clamp_min(1) if problem.ball.counts else radius)
            start = choose(before == self._searched_for, self._searched, self.best)
            start = inner.ball.project(start, problem.x)
            self._searched = random_search(
                inner, loss, start, propose, proposals.draws, at_once, once_evaded(inner), tries
            ).x
            self._searched_for, nearer = before, inner.target.evaded
            self._cut = (self._cut * torch.where(nearer, 2, 0.8)).clamp(0.003, 0.3)
            self._queries += at_once

    def by_decisions(self, queries: int) -> None:
        """At radius 0 no sample is done, so the search goes on past each evasion."""
        inner = self.problem.within(torch.zeros_like(self.problem.target.nearest))
        self.decision_search.run(inner, replace(self._trial, passes=queries))

    def _loss(self, towards: LossTowards | None, rows: Tensor, classes: Tensor) -> Loss:
        if towards is None:
            return self.loss.of(rows, classes)
        return towards(self.problem.subset(rows), classes)

    def _next_classes(self, count: int, afresh: bool = True) -> Tensor:
        by_score = self.loss.clean_errors.argsort(dim=1, descending=True, stable=True)
        promise = self._reach.clamp_max(1e6 * self.problem.ball.eps) * (1 + afresh * self._tried)
        promise = promise.masked_fill(self.loss.clean_errors.isinf(), torch.inf)
        return by_score.gather(1, promise.gather(1, by_score).argsort(stable=True)[:, :count])

    def _pairs(self, chosen: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        rows = self._rows if rows is None else rows
        rows, classes = rows.repeat(chosen.shape[1]), chosen[rows].T.flatten()
        possible = self.loss.clean_errors[rows, classes].isfinite()
        return rows[possible], classes[possible]

    def _crossing(self, rows: Tensor, classes: Tensor) -> Tensor:
        """The nearest point beyond each class's boundary, if that is a plane."""
        part = self.problem.subset(rows)
        error, gradient, output = part.target.gradient(part.x, label_error(part, classes))
        gap = (2 * part.labels.clearance(output.scores) - _OVERSHOOT * error).clamp_min(0)
        planar = dict.fromkeys(("l1", "l2", "linf"), _to_the_plane)
        return by_norm(part.ball, planar, _by_bisection)(part.ball, part.x, gradient, gap)


def _to_the_plane(ball: Ball, x: Tensor, normal: Tensor, gap: Tensor) -> Tensor:
    return ball.clip(x + step_to_hyperplane(ball, x, normal, gap), x)


def _by_bisection(ball: Ball, x: Tensor, normal: Tensor, gap: Tensor) -> Tensor:
    high = torch.full_like(gap, ball.diameter(x))
    low = torch.full_like(gap, 0.9) if ball.counts else _LEAST_SHARE * high
    for _ in range(_HALVINGS):
        middle = (low * high).sqrt()
        gain = (normal * (ball.within(middle).furthest(normal, x) - x)).flatten(1).sum(1)
        low, high = low.where(gain >= gap, middle), middle.where(gain >= gap, high)
    return ball.within(high).furthest(normal, x)
