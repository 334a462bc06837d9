"""For each sample, the nearest input that is wrong and accepted.

Every kind of move runs once, and the rest of the budget goes to whichever last gained most for its
passes. Samples that end just beyond a requested radius then get `worst-case` at that radius.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from bench import Problem

from .aims import Aims
from .batches import all_rows, rows_where
from .blur import can_blur
from .decisions import decision_search
from .descents import Descents
from .leaves import search_leaves, share_for_other_moves
from .tables import cross_planes
from .worst_case import pursue

_STANDARD_STEPS = 100
_FURTHER_PASSES = 300
"""After every move has run once, with the standard budget and an effort of 1."""
_LEAST_GAIN = 5e-7
"""For one pass, as a share of the distance."""
_QUERY = 0.4
"""Its cost in passes: it has no gradient, and fills a larger batch."""
_GOALS_AT_ONCE = 3
_TRIES_AT_THE_MEDIAN = 4
_WITHIN_REACH = 1.2


@dataclass
class _Move:
    run: Callable[[], object]
    cost: float
    """In passes for each sample."""
    lasting: float
    """What share of its last gain the next run usually brings."""
    promise: float = 0.0
    """By what share the next run should shorten the mean distance, for each pass."""


def minimal(problem: Problem) -> Tensor:
    if len(rows := rows_where(Aims(problem).correct)):
        part = problem.subset(rows)
        views = [Descents(part)]
        views += [Descents(replace(part, target=one), True) for one in part.target.stand_ins]
        scale = problem.params.effort * math.sqrt(problem.budget.steps / _STANDARD_STEPS)
        scale *= share_for_other_moves(part, views[0].aims.rejects)
        _descend(views, scale)
        search_leaves(part, all_rows(part.x), problem.params.effort, nearest=True)
        _at_the_radii(views, scale)
    return problem.target.evading(problem.x)


def _descend(views: list[Descents], scale: float) -> None:
    problem, moves = views[0].problem, []
    for move in _moves(views, scale):
        moves.append(_measured(move, problem))
    left = scale * _FURTHER_PASSES * (len(views) + 2 * views[0].aims.rejects)
    while left > 0 and (move := max(moves, key=lambda move: move.promise)).promise > _LEAST_GAIN:
        left -= _measured(move, problem).cost
    for view in views:
        middle = _round_the_median(problem)
        if view.problem.target.differentiable:
            view.at_nearest_goals(middle, _TRIES_AT_THE_MEDIAN, _count(45, scale))
        view.again(_count(35, scale), middle.repeat(_TRIES_AT_THE_MEDIAN))
        view.polish(_count(25, scale))
    cross_planes(problem, all_rows(problem.x), views[0].best, rounds=3)


def _round_the_median(problem: Problem) -> Tensor:
    """The rows that would move the median, which is reported, if they came a little nearer."""
    order = problem.target.nearest.argsort(stable=True)
    return order[int(0.44 * len(order)) : math.ceil(0.6 * len(order))]


def _moves(views: list[Descents], scale: float) -> Iterator[_Move]:
    """The moves that may be repeated. What they build on is done on the way."""
    own, problem = views[0], views[0].problem
    far, near, queries = (_count(count, scale) for count in (55, 22, 128))
    own.from_others(far)
    for view in (view for view in views if view.problem.target.differentiable):
        step = 2 * view.problem.target.draws
        view.survey(problem.budget.targets * (1 if problem.labels.exclusive else 4))
        view.open(near)
        for aim in view.aims.suited:
            at_goals = partial(view.at_goals, aim, _GOALS_AT_ONCE, near)
            yield _Move(at_goals, _GOALS_AT_ONCE * near * step, 0.15)
        yield _Move(partial(view.from_afar, far), far * step, 0.4)
        if can_blur(problem.ball):
            yield _Move(partial(view.blur, 2 * near), 2 * near * step, 0.7)
        yield _Move(partial(view.again, 2 * near), 2 * near * step, 0.2)
    for view in (view for view in views if view.problem.target.draws == 1):
        yield _Move(partial(view.query, queries), _QUERY * queries, 1)
    if problem.target.hides_gradients:
        search = decision_search(problem.within(torch.zeros_like(problem.target.nearest)))
        yield _Move(partial(search.run, all_rows(problem.x), 3 * queries), _QUERY * 3 * queries, 1)


def _measured(move: _Move, problem: Problem) -> _Move:
    before = problem.target.nearest
    move.run()
    gain = float((1 - problem.target.nearest / before).nan_to_num(0).mean())
    move.promise = move.lasting * gain / move.cost
    return move


def _at_the_radii(views: list[Descents], scale: float) -> None:
    """Each sample at the largest radius at which it stands, and again if it falls there."""
    problem = views[0].problem
    radii = problem.x.new_tensor([0, *problem.radii]).clamp_max(problem.ball.eps)
    rows = all_rows(problem.x)
    while problem.radii:
        nearest = problem.target.nearest[rows]
        radius = (radii * (nearest[:, None] > problem.ball.within(radii).reach)).amax(1)
        close = nearest <= _WITHIN_REACH * radius + problem.ball.counts
        doubtful = (radius > 0) & (close | nearest.isinf() | problem.target.hides_gradients)
        if len(rows := rows[doubtful]) == 0:
            return
        inner = problem.subset(rows).within(radius[doubtful])
        pursue(inner, problem.params.effort, rough=False)
        rows = rows[inner.target.evaded]
        for view in views:
            view.polish(_count(40, scale), rows)


def _count(standard: int, scale: float) -> int:
    return math.ceil(standard * scale)
