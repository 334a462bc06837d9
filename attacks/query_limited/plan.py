"""Which method a sample gets next, from what its answers have shown so far."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bench import Output, Problem

from ..black_box.boundary_attack import boundary_run
from ..black_box.dct_basis import Basis
from ..black_box.proposals import Proposals
from ..black_box.qeba import Plane, qeba
from ..black_box.queried_sample import Found, QueriedSample, Run, ask
from ..black_box.square import square_run
from ..black_box.starts import along, bisect, from_noise, other_samples, towards
from ..black_box.zoo import Jacobian, zoo, zoo_towards

_SMALL_WINDOW = 500
_FIRST_CUT, _LEAST_CUT = 0.1, 0.004
_FIRST_STARTS = 4


@dataclass(frozen=True)
class Shared:
    """What the plans of all samples read."""

    problem: Problem
    clean: Output
    basis: Basis
    proposals: Proposals
    examples: Tensor
    """[B, k, ...]: the surrogates'."""
    has_scores: bool
    """Whether the clean answers differ by more than their decisions."""


class Plan:
    """An endless supply of runs. Several may be under way at once, and each asks at least once."""

    def __init__(self, sample: QueriedSample, shared: Shared) -> None:
        self.sample, self._shared = sample, shared
        self._planes: list[Plane] = []
        self._starts_taken = 0
        self._runs = self._in_order()

    def next_run(self) -> Run[object]:
        return next(self._runs)

    def _in_order(self) -> Iterator[Run[object]]:
        sample, shared = self.sample, self._shared
        for example in shared.examples[sample.row]:
            yield ask("surrogate", example[None])
        if shared.has_scores and sample.goal > 0:
            jacobian = Jacobian(sample, shared.basis, sample.best)
            yield zoo(sample, jacobian, sample.best, sample.goal, self._length)
            if sample.best.merit() > sample.clean.merit():
                yield from self._by_scores(jacobian)
        yield from self._by_decisions()

    @property
    def _length(self) -> int:
        """Of a run, in queries."""
        return min(max(4 * self.sample.size, 64), 1024)

    def _by_scores(self, jacobian: Jacobian) -> Iterator[Run[object]]:
        sample, radius, length = self.sample, self.sample.goal, self._length
        squares = _SMALL_WINDOW
        while True:
            _, errors = jacobian.forecast(sample, sample.clean, radius)
            leader = int(sample.best.answers.errors.argmax())
            labels = jacobian.labels[errors.argsort(descending=True, stable=True)].tolist()
            for label in [label for label in labels if label != leader][:3] or labels:
                if self._shared.basis.is_coordinates:
                    yield zoo_towards(sample, jacobian, label, radius, length)
                else:
                    yield zoo(sample, jacobian, sample.best, radius, length)
                windows = self._shared.proposals
                yield square_run(sample, windows, sample.best, radius, length // 4, squares)
                squares += length // 4
            yield self._restart()

    def _restart(self) -> Run[None]:
        sample, radius = self.sample, self.sample.goal
        at = yield from ask("square", self._shared.proposals.start(sample.problem))
        at = yield from square_run(sample, self._shared.proposals, at, radius, self._length // 2, 0)
        yield from zoo(sample, Jacobian(sample, self._shared.basis, at), at, radius, self._length)

    def _by_decisions(self) -> Iterator[Run[object]]:
        sample = self.sample
        for _ in range(_FIRST_STARTS):
            yield self._new_plane()
        while True:
            if sample.nearest is not None and sample.has_scores:
                yield self._shrink_by_scores()
            if sample.nearest is not None and not self._has_planes:
                yield boundary_run(sample, self._shared.proposals, sample.nearest, self._length)
            for _ in range(3):
                yield self._improve_plane()
            yield self._new_plane()

    @property
    def _has_planes(self) -> bool:
        return self.sample.is_continuous

    def _new_plane(self) -> Run[None]:
        start = yield from self._start()
        if start is None:
            return
        if self._has_planes:
            self._planes.append(Plane(self.sample, self._shared.basis, start))
        else:
            yield from boundary_run(self.sample, self._shared.proposals, start, self._length // 2)

    def _improve_plane(self) -> Run[None]:
        self._planes = [plane for plane in self._planes if not plane.is_lost]
        if not self._planes:
            return
        plane = min(self._planes, key=_promise)
        self._planes.remove(plane)
        yield from qeba(self.sample, plane, max(plane.dimensions, 32))
        self._planes.append(plane)

    def _start(self) -> Run[Found | None]:
        sample, turn = self.sample, self._starts_taken
        self._starts_taken += 1
        examples = self._shared.examples[sample.row]
        if turn < len(examples):
            return (yield from along(sample, "surrogate", examples[turn] - sample.origin))
        turn -= len(examples)
        if turn < len(self._others):
            other = self._shared.problem.x[self._others[turn]][None]
            if (found := (yield from towards(sample, "other-sample", other))) is not None:
                return found
        return (yield from from_noise(sample, "boundary"))

    @cached_property
    def _others(self) -> Tensor:
        return other_samples(self._shared.problem, self._shared.clean, self.sample.row)

    def _shrink_by_scores(self) -> Run[None]:
        """Scores that saturate still have slopes at the boundary, so it climbs just inside that."""
        sample, cut = self.sample, _FIRST_CUT
        assert sample.nearest is not None
        outside = sample.nearest
        jacobian = Jacobian(sample, self._shared.basis, outside)
        while cut > _LEAST_CUT:
            radius = max(sample.goal, outside.length * (1 - cut))
            radius = math.floor(radius) if sample.ball.counts else radius
            if radius <= 0:
                return
            at = yield from ask("zoo", sample.project(outside.point, radius))
            at = yield from zoo(sample, jacobian, at, radius, self._length)
            if at.evades and at.length < outside.length:
                outside = yield from bisect(sample, "zoo", at, 4)
            else:
                cut /= 4


def _promise(plane: Plane) -> float:
    """How near the plane may yet come: less is better. One that has settled promises no more."""
    effort = plane.queries / plane.dimensions
    return plane.distance * (1 - 0.6 * math.exp(-effort / 1.5) + 0.02 * effort)
