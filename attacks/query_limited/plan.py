"""Which method a sample gets next, from what its answers have shown so far."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count

from torch import Tensor

from bench import Output, Problem, TableBall

from ..black_box.boundary_attack import boundary_run
from ..black_box.dct_basis import Spectrum
from ..black_box.jacobian import Jacobian
from ..black_box.proposals import Proposals
from ..black_box.qeba import Plane, qeba
from ..black_box.queried_sample import Found, QueriedSample, Run, ask
from ..black_box.square import square_run
from ..black_box.starts import along, bisect, from_noise, other_samples, towards
from ..black_box.zoo import zoo, zoo_towards
from .surrogates import surrogate_directions

_SMALL_WINDOW = 500
"""The place in Square's schedule from which it refines a point that is good already."""
_OTHER_LABELS = 3
_FIRST_CUT, _LEAST_CUT = 0.1, 0.004
"""The share of the nearest evasion's distance by which the next should be nearer."""
_FIRST_STARTS, _RUNS_FOR_A_START = 4, 3
_MOST_PLANES = 12
_SHARE_BESIDE_SLOPES = 0.1
"""Of the queries, for the searches by decisions, where scores are smooth and nothing is rejected.
Elsewhere they get half."""


@dataclass(frozen=True)
class Shared:
    """What the plans of all samples read."""

    problem: Problem
    clean: Output
    spectrum: Spectrum
    proposals: Proposals
    examples: Tensor
    """[B, k, ...]: the surrogates'."""
    may_have_scores: bool
    """False if the clean answers show that slopes are not worth looking for."""


class Plan:
    """An endless supply of runs, several of which may be under way at once."""

    def __init__(self, sample: QueriedSample, shared: Shared) -> None:
        self.sample, self._shared = sample, shared
        self._examples = shared.examples[sample.row]
        self._length = min(max(4 * sample.size, 64), 1024)
        """Of a run, in queries."""
        self._jacobian = Jacobian(sample, shared.spectrum, sample.clean)
        self._planes: list[Plane] = []
        self._starts_taken = 0
        self._runs = self._in_order()

    def next_run(self) -> Run[object]:
        return next(self._runs)

    def _in_order(self) -> Iterator[Run[object]]:
        sample = self.sample
        if sample.goal > 0:
            for example in self._examples:
                yield ask("surrogate", example[None])
            if self._shared.may_have_scores:
                yield self._climb()
        by_scores, by_decisions = self._by_scores(), self._by_decisions()
        on_scores, on_decisions = 0, 0
        while True:
            before, share = sample.spent, self._share_of_decisions()
            if share == 1 or on_decisions + self._length // 4 < share * (on_scores + on_decisions):
                yield next(by_decisions)
                on_decisions += sample.spent - before + 1
            else:
                yield next(by_scores)
                on_scores += sample.spent - before + 1

    def _share_of_decisions(self) -> float:
        sample = self.sample
        if sample.goal == 0 or not sample.has_scores or sample.best is sample.clean:
            return 1.0
        if self._jacobian.is_smooth and not sample.rejects:
            return _SHARE_BESIDE_SLOPES
        return 0.5

    def _by_scores(self) -> Iterator[Run[object]]:
        sample, jacobian, radius = self.sample, self._jacobian, self.sample.goal
        windows, squares = self._shared.proposals, count(_SMALL_WINDOW, self._length // 4)
        for turn in count():
            for label in self._other_labels(turn):
                # Only a whole Jacobian tells where another label has its best point.
                if jacobian.basis.is_coordinates:
                    yield zoo_towards(sample, jacobian, label, radius, self._length)
                yield square_run(
                    sample, windows, sample.best, radius, self._length // 4, next(squares)
                )
                if not jacobian.basis.is_coordinates:
                    yield self._climb()
            yield self._restart()

    def _other_labels(self, turn: int) -> list[int]:
        """The most promising but the leading one, and in every other turn the next best."""
        sample, jacobian = self.sample, self._jacobian
        _, errors = jacobian.forecast(sample.best, sample.goal)
        labels = jacobian.labels[errors.argsort(descending=True, stable=True)].tolist()
        others = [label for label in labels if label != int(sample.best.answers.errors.argmax())]
        first = _OTHER_LABELS * (turn % 2)
        return others[first : first + _OTHER_LABELS] or labels[:_OTHER_LABELS]

    def _climb(self) -> Run[None]:
        sample = self.sample
        yield from self._zoo(self._jacobian, sample.best, sample.goal)

    def _zoo(self, jacobian: Jacobian, at: Found, radius: float) -> Run[Found]:
        """Along the surrogates' gradients while that gains, and then in every direction."""
        sample = self.sample
        if len(self._examples) and sample.is_continuous:
            guide = partial(surrogate_directions, sample)
            at = yield from zoo(sample, jacobian, at, radius, self._length, guide=guide)
        return (yield from zoo(sample, jacobian, at, radius, self._length))

    def _restart(self) -> Run[None]:
        sample, windows = self.sample, self._shared.proposals
        at = yield from ask("square", windows.start(sample.problem))
        at = yield from square_run(sample, windows, at, sample.goal, self._length // 2, 0)
        yield from self._zoo(Jacobian(sample, self._shared.spectrum, at), at, sample.goal)

    def _by_decisions(self) -> Iterator[Run[object]]:
        sample, ball = self.sample, self.sample.ball
        has_round_ball = ball.order in (2, math.inf) and not isinstance(ball, TableBall)
        for _ in range(_FIRST_STARTS):
            yield self._new_start()
        while True:
            if sample.nearest is not None and sample.has_scores:
                yield self._shrink_by_scores(sample.nearest)
            for _ in range(_RUNS_FOR_A_START):
                yield self._improve_plane()
            # Planes miss the corners of a staircase, and those of a pointed ball.
            if sample.nearest is not None and (
                not has_round_ball or sample.spent > 2 * sample.size
            ):
                queries = self._length // (4 if has_round_ball else 1)
                yield boundary_run(sample, self._shared.proposals, sample.nearest, queries)
            yield self._new_start()

    def _new_start(self) -> Run[None]:
        sample, trusted = self.sample, self._starts_taken < len(self._examples)
        start = yield from self._start()
        if start is None or start.length == 0:
            return
        if sample.ball.counts:
            yield from boundary_run(sample, self._shared.proposals, start, self._length // 4)
        else:
            self._planes.append(Plane(sample, self._shared.spectrum, start, trusted))

    def _improve_plane(self) -> Run[None]:
        planes = sorted((plane for plane in self._planes if not plane.is_lost), key=_promise)
        self._planes = planes[1:_MOST_PLANES]
        if planes:
            yield from qeba(self.sample, planes[0], min(max(self.sample.size, 32), 128))
            self._planes.append(planes[0])

    def _start(self) -> Run[Found | None]:
        """Along a surrogate's example, towards another sample, or else from noise."""
        sample, turn = self.sample, self._starts_taken
        self._starts_taken += 1
        if turn < len(self._examples):
            return (yield from along(sample, "surrogate", self._examples[turn] - sample.origin))
        turn -= len(self._examples)
        if turn < len(self._others):
            other = self._shared.problem.x[self._others[turn]][None]
            if (found := (yield from towards(sample, "other-sample", other))) is not None:
                return found
        return (yield from from_noise(sample, "boundary"))

    @cached_property
    def _others(self) -> Tensor:
        return other_samples(self._shared.problem, self._shared.clean, self.sample.row)

    def _shrink_by_scores(self, outside: Found) -> Run[None]:
        """Climbs in ever smaller balls. Scores that saturate still have slopes at the boundary."""
        sample, cut = self.sample, _FIRST_CUT
        jacobian = Jacobian(sample, self._shared.spectrum, outside)
        while cut > _LEAST_CUT:
            radius = max(sample.goal, outside.length * (1 - cut))
            radius = math.floor(radius) if sample.ball.counts else radius
            if radius <= 0:
                return
            at = yield from ask("zoo", sample.project(outside.point, radius))
            at = yield from self._zoo(jacobian, at, radius)
            if at.evades and at.length < outside.length * (1 - _LEAST_CUT):
                outside = yield from bisect(sample, "zoo", at, 4)
            elif radius == sample.goal or sample.ball.counts:
                return
            else:
                cut /= 4


def _promise(plane: Plane) -> float:
    """How near the plane may yet come. One that has settled gives way to fresh ones."""
    effort = plane.queries / len(plane.basis)
    return plane.distance * (1 - 0.6 * math.exp(-effort / 1.5) + 0.02 * effort)
