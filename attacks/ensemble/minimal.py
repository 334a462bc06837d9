"""`minimal`: for each sample, the nearest input that is wrong and accepted.

No sample is ever done here, and all gain a little from each run, so there is no ranking to race
down. Every move runs once, and further passes go to whichever last shortened the distances most.
Samples that end just beyond a requested radius then get `worst-case` at that radius.

Nothing in a round depends on how many will follow, so more effort can only shorten a distance.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from bench import FiniteBall, Problem

from ..batches import all_rows, rows_where
from ..black_box.enumeration import enumerate_inputs
from ..black_box.grid import grid_search
from ..black_box.tree_program import can_be_solved, find_nearest
from ..black_box.trees import has_trees, search_trees
from ..gradient.deepfool import deepfool
from ..query_limited.race import shrink_distances
from .class_choice import classes_worth_trying
from .minimal_moves import Moves
from .objectives import correct
from .searches import DEEPFOOL, GRID, SMOOTHED_PGD
from .worst_case import STANDARD_STEPS, evade

_STANDARD_ROUNDS = 2
"""In the first, every move runs once."""
_FURTHER_PASSES = 300
"""In the second round, with the standard budget. Each later one has twice as many as the last."""
_LEAST_GAIN = 5e-7
"""For one pass, as a share of the distance."""
_QUERY = 0.4
"""Its cost in passes: it has no gradient, and fills a larger batch."""
_SHARE_BESIDE_TREES = 0.1
"""Of their usual length. Against trees alone, the other moves only check the search for those."""
_ESTIMATING = 0.2
"""Of the budget's queries, for estimated slopes where there is no gradient."""
_CLASSES_AT_ONCE = 3
_TRIES_AT_THE_MEDIAN = 4
_WITHIN_REACH = 1.2
_SHRINKING = (0.8, 0.98)
"""Shares of the nearest evasion's distance. Each ends in one search in vain for each sample."""
_TINY = 1e-3
"""Of the whole ball. Nearer than that, rounding decides whether an evasion is within a radius."""


@dataclass
class _Move:
    name: str
    """Of its search."""
    run: Callable[[], object]
    cost: float
    """In passes for each sample."""
    lasting: float
    """What share of its last gain the next run usually brings."""
    promise: float = 0.0
    """By what share the next run should shorten the mean distance, for each pass."""


def minimal(problem: Problem) -> Tensor:
    rows = rows_where(correct(problem, problem.target(problem.x)))
    if isinstance(problem.ball, FiniteBall):
        for severity in range(1, problem.ball.severities + 1):
            part = problem.subset(rows).within(problem.x.new_full((len(rows),), severity))
            enumerate_inputs(part, len(problem.ball.kinds))
    elif (queries := problem.target.queries_left) is not None:
        return shrink_distances(problem, queries)
    else:
        if len(rows) and can_be_solved(problem):
            rows = rows[find_nearest(problem.subset(rows), problem.params.effort)]
        if len(rows):
            _minimise(problem.subset(rows))
    return problem.target.evading(problem.x)


def _minimise(problem: Problem) -> None:
    views = [Moves(problem)]
    views += [Moves(replace(problem, target=one), True) for one in problem.target.stand_ins]
    rejects, scale = views[0].loss.rejects, math.sqrt(problem.budget.steps / STANDARD_STEPS)
    if has_trees(problem) and not rejects:
        scale *= _SHARE_BESIDE_TREES
    if not (has_trees(problem) or any(view.problem.target.differentiable for view in views)):
        shrink_distances(problem, int(_ESTIMATING * problem.budget.queries) * len(problem.x))
    moves = [_measure(move, problem) for move in _moves(views, scale)]
    _solve(views[0], problem.budget.queries // 2)
    for round_ in range(_STANDARD_ROUNDS - 1 + math.ceil(math.log2(problem.params.effort))):
        effort = 2**round_
        left = effort * scale * _FURTHER_PASSES * (len(views) + 2 * rejects)
        while left > 0:
            move = max(moves, key=lambda move: move.promise)
            if move.promise <= _LEAST_GAIN:
                break
            left -= _measure(move, problem).cost
        _finish(views, effort * scale)
        _solve(views[0], effort * problem.budget.queries // 2)
        _at_the_radii(views, effort, scale)


def _moves(views: list[Moves], scale: float) -> Iterator[_Move]:
    """The moves that may be repeated. What they build on is done on the way."""
    own, problem = views[0], views[0].problem
    far, near, queries = (math.ceil(scale * count) for count in (55, 22, 128))
    own.from_other_samples(far)
    for view in (view for view in views if view.problem.target.differentiable):
        step = 2 * view.problem.target.draws
        view.survey(classes_worth_trying(problem))
        view.open(near)
        problem.target.credit("fmn")
        for loss in view.class_losses:
            run = partial(view.towards_classes, loss, _CLASSES_AT_ONCE, near)
            yield _Move("fmn", run, _CLASSES_AT_ONCE * near * step, 0.15)
        yield _Move("fmn", partial(view.from_afar, far), far * step, 0.4)
        if SMOOTHED_PGD.works(problem):
            yield _Move("smoothed-pgd", partial(view.smoothed, 2 * near), 2 * near * step, 0.7)
        yield _Move("fmn", partial(view.restart, 2 * near), 2 * near * step, 0.2)
    for view in views:
        target = view.problem.target
        if target.draws == 1 and not (target.spare or target.same_scores):
            yield _Move("local-square", partial(view.square, queries), _QUERY * queries, 1)
    if problem.target.hides_gradients:
        run = partial(own.by_decisions, 3 * queries)
        yield _Move(own.decision_search.name, run, _QUERY * 3 * queries, 1)


def _measure(move: _Move, problem: Problem) -> _Move:
    before = problem.target.nearest
    move.run()
    problem.target.credit(move.name)
    gain = float((1 - problem.target.nearest / before).nan_to_num(0).mean())
    move.promise = move.lasting * gain / move.cost
    return move


def _finish(views: list[Moves], scale: float) -> None:
    """More runs for the samples round the median, which is reported, and small steps for all."""
    target = views[0].problem.target
    for view in views:
        order = target.nearest.argsort(stable=True)
        middle = order[int(0.44 * len(order)) : math.ceil(0.6 * len(order))]
        if view.problem.target.differentiable:
            view.towards_nearest_classes(middle, _TRIES_AT_THE_MEDIAN, math.ceil(45 * scale))
        view.restart(math.ceil(35 * scale), middle.repeat(_TRIES_AT_THE_MEDIAN))
        view.polish(math.ceil(25 * scale))
    target.credit("fmn")


def _solve(own: Moves, queries: int) -> None:
    """The searches that are all but exact, on tabular data, on trees and in few dimensions."""
    problem, errors = own.problem, own.loss.clean_errors
    if DEEPFOOL.works(problem) and problem.target.differentiable:
        for classes in errors.argsort(dim=1, descending=True)[:, : problem.budget.targets].T:
            deepfool(problem, classes, own.best, steps=3)
        problem.target.credit(DEEPFOOL.name)
    if has_trees(problem):
        search_trees(problem, queries, nearest=True)
        problem.target.credit("trees")
    if GRID.works(problem):
        _shrink_by_grid(problem, queries // 4)
        problem.target.credit(GRID.name)


def _shrink_by_grid(problem: Problem, queries: int) -> None:
    """Searches a ball that ends short of each sample's nearest evasion, until that fails."""
    for share in _SHRINKING:
        rows = all_rows(problem.x)
        while len(rows):
            radius = (share * problem.target.nearest[rows]).clamp_max(problem.ball.eps)
            inner = problem.subset(rows).within(radius)
            grid_search(inner, queries)
            rows = rows[inner.target.evaded & (radius > _TINY * problem.ball.eps)]


def _at_the_radii(views: list[Moves], effort: float, scale: float) -> None:
    """Each sample at the largest radius at which it holds, and again if it is broken there."""
    problem = views[0].problem
    radii = problem.x.new_tensor([0, *problem.radii]).clamp_max(problem.ball.eps)
    rows = all_rows(problem.x)
    while problem.radii:
        nearest = problem.target.nearest[rows]
        radius = (radii * (nearest[:, None] > problem.ball.within(radii).reach)).amax(1)
        close = nearest <= _WITHIN_REACH * radius + problem.ball.counts
        doubtful = (radius > 0) & (close | nearest.isinf() | problem.target.hides_gradients)
        rows = rows[doubtful]
        if len(rows) == 0:
            return
        inner = problem.subset(rows).within(radius[doubtful])
        evade(inner, effort)
        rows = rows[inner.target.evaded]
        for view in views:
            view.polish(math.ceil(40 * scale), rows)
        problem.target.credit("fmn")
