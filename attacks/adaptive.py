"""Seeks wrong and accepted against any defence. Each sample gets the whole budget, on its own."""

import math

from torch import Tensor

from bench import Problem

from .batches import rows_where, runs_at_once
from .decisions import decision_search
from .leaves import search_leaves
from .noise import through_noise
from .pursuit import Pursuit
from .tables import cross_planes

_EFFORT_UNDER_NOISE = 2.0
_WORTH_MORE_QUERIES = 0.03
"""The share of the remaining gap that the short search must close."""


def adaptive(problem: Problem) -> Tensor:
    target, opening = problem.target, problem.budget.steps // 2
    if target.randomised:
        return through_noise(problem, _EFFORT_UNDER_NOISE, headline_only=False)
    pursuit = Pursuit(problem)
    search_leaves(problem, pursuit.standing(), effort=1)
    if target.differentiable:
        pursuit.open(pursuit.standing(), opening)
    guided, leads = pursuit.through_stand_ins(), list[Tensor]()
    for other in guided:
        other.open(other.standing(), opening // other.problem.target.draws)
        leads.append(pursuit.adopt(other.best) | (target.hides_gradients and not leads))
    # A stand-in goes on with the samples where its opening run came nearest. The first is
    # the most complete, and takes all where gradients are hidden.
    for other, lead in zip(guided, leads, strict=True):
        _follow_gradients(other, other.standing(rows_where(lead)))
        pursuit.adopt(other.best)
    if target.differentiable:
        _follow_gradients(pursuit, pursuit.standing())
        cross_planes(problem, pursuit.standing(), pursuit.best, rounds=2)
    if target.hides_gradients:
        rows = pursuit.standing()
        decision_search(problem).run(rows[pursuit.flat(rows)], problem.budget.queries)
    _search_by_queries(pursuit)
    pursuit.borrow()
    return pursuit.proposal()


def _follow_gradients(pursuit: Pursuit, rows: Tensor) -> None:
    problem, aims = pursuit.problem, pursuit.aims
    steps, targets = problem.budget.steps, problem.budget.targets
    finalists, together = math.ceil(targets / 3), runs_at_once(problem.x)
    for goals in pursuit.shortlist(rows, 2 * pursuit.candidates).split(together, dim=1):
        pursuit.climb(rows, goals, aims[0], max(steps // 4, 8), restart=False)
    for aim in aims:
        for goals in pursuit.goals(finalists + (aim == aims[0])).split(together, dim=1):
            pursuit.climb(rows, goals, aim, steps, restart=aim in (aims[0], "direct"))
    for goals in pursuit.goals(finalists).split(together, dim=1):
        pursuit.approach(rows, goals, steps // 2)
    pursuit.close_in(rows, steps)
    for _ in range(problem.budget.restarts - 1):
        for goals in pursuit.goals(finalists).split(together, dim=1):
            pursuit.climb(rows, goals, aims[0], steps, restart=True)
    pursuit.polish(rows, steps)
    if pursuit.rejects:
        pursuit.retreat(rows)


def _search_by_queries(pursuit: Pursuit) -> None:
    """A short search for every sample, and the rest of the budget where gradients do not help."""
    queries, rows = pursuit.problem.budget.queries, pursuit.standing()
    if len(rows) == 0:
        return
    before, flat = pursuit.value[rows], ~pursuit.has_gradient(rows)
    pursuit.query(rows, queries // 10, fresh=False)
    rows = rows[flat | (pursuit.value[rows] - before > _WORTH_MORE_QUERIES * before.abs())]
    pursuit.query(rows, queries, fresh=True)
    pursuit.query(rows, queries // 2, fresh=False)
    if pursuit.problem.target.differentiable:
        pursuit.polish(rows, pursuit.problem.budget.steps // 2)
