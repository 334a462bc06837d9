"""Seeks wrong and accepted against any defence. Each sample gets the whole budget, on its own."""

import math

from torch import Tensor

from bench import Problem

from .pursuit import Pursuit

_WORTH_MORE_QUERIES = 0.03
"""The share of the remaining gap that the short search must close."""


def adaptive(problem: Problem) -> Tensor:
    pursuit = Pursuit(problem)
    if problem.target.differentiable:
        _follow_gradients(pursuit)
    _search_by_queries(pursuit)
    return pursuit.proposal()


def _follow_gradients(pursuit: Pursuit) -> None:
    problem, rows, aims = pursuit.problem, pursuit.standing(), pursuit.aims
    steps, targets = problem.budget.steps, problem.budget.targets
    finalists = math.ceil(targets / 3)
    pursuit.open(rows, steps // 2)
    for goal in pursuit.shortlist(rows, 2 * pursuit.candidates).split(1, dim=1):
        pursuit.climb(rows, goal, aims[0], max(steps // 4, 8), restart=False)
    for aim in aims:
        for goal in pursuit.goals(finalists + (aim == aims[0])).split(1, dim=1):
            pursuit.climb(rows, goal, aim, steps, restart=aim in (aims[0], "direct"))
    for goal in pursuit.goals(finalists).split(1, dim=1):
        pursuit.approach(rows, goal, steps // 2)
    pursuit.close_in(rows, steps)
    for _ in range(problem.budget.restarts - 1):
        for goal in pursuit.goals(finalists).split(1, dim=1):
            pursuit.climb(rows, goal, aims[0], steps, restart=True)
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
