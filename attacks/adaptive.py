"""Seeks wrong and accepted against any defence. Each sample gets the whole budget, on its own."""

import math

from torch import Tensor

from bench import Problem

from .pursuit import Pursuit

# Labels that do not exclude each other have no runner-up to go by, so more of them are tried.
_GOALS_PER_TARGET = {True: 2, False: 8}
_CLOSE_TO_GRADIENTS = 0.7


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
    for goal in pursuit.goals(_GOALS_PER_TARGET[problem.labels.exclusive] * targets).T:
        pursuit.climb(rows, goal, aims[0], max(steps // 4, 8), restart=False)
    for aim in aims:
        for goal in pursuit.goals(finalists + (aim == aims[0])).T:
            pursuit.climb(rows, goal, aim, steps, restart=aim in (aims[0], "direct"))
    for goal in pursuit.goals(finalists).T:
        pursuit.approach(rows, goal, steps // 2, restart=False)
    for _ in range(problem.budget.restarts - 1):
        for goal in pursuit.goals(finalists).T:
            pursuit.climb(rows, goal, aims[0], steps, restart=True)
    pursuit.polish(rows, steps)
    if pursuit.rejects:
        pursuit.retreat(rows)


def _search_by_queries(pursuit: Pursuit) -> None:
    """A short search for every sample, and the rest of the budget where gradients do not help."""
    queries, rows = pursuit.problem.budget.queries, pursuit.standing()
    if len(rows) == 0:
        return
    trial, by_gradient = queries // 5, (pursuit.value - pursuit.clean_value)[rows]
    flat = ~pursuit.has_gradient(rows)
    pursuit.query(rows, 0, trial, trial, fresh=True)
    by_query = (pursuit.query_value - pursuit.clean_value)[rows]
    rows = rows[flat | (by_query >= _CLOSE_TO_GRADIENTS * by_gradient)]
    pursuit.query(rows, trial, queries, queries - trial, fresh=False)
    pursuit.query_from_best(rows)
    pursuit.query(rows, trial / 5, 2 * queries, queries // 2, fresh=False)
    if pursuit.problem.target.differentiable:
        pursuit.polish(rows, pursuit.problem.budget.steps // 2)
