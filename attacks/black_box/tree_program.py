"""The exact attack on trees: `bench.solve_trees` finds an evasion, or proves that there is none.

Before a large program comes a short local search, which finds most evasions sooner.
"""

from contextlib import suppress

import torch
from torch import Tensor

from bench import NotApplicable, Problem, solve_trees

from ..batches import all_rows, radii, rows_where
from .trees import has_trees, search_trees

NAME = "tree-program"
_FIRST_QUERIES = 250
"""Of the local search: one run."""
_JUST_INSIDE = 0.9998
"""Of the nearest evasion's distance. The ledger would not keep one that is any less nearer."""
_MOST_ROUNDS = 24
_SHARE_OF_SMALL_PROGRAMS = 1 / 16
"""Of a certifier's branches. Such a program takes less time than that run."""
_SHARE_AT_ONE_RADIUS, _SHARE_FOR_THE_NEAREST = 1 / 2, 1 / 8
"""Of a certifier's branches. Beyond those the local search is much the faster attack. A nearest
evasion takes several programs, at the radius where they are hardest."""


def can_be_solved(problem: Problem) -> bool:
    trees, norms = problem.target.trees, ("l0", "l1", "l2", "linf")
    is_exact = trees is not None and not trees.doubt and not problem.target.randomised
    return is_exact and has_trees(problem) and problem.ball.norm in norms


def undecided(problem: Problem) -> Tensor:
    """[B]: neither evaded, nor proved robust."""
    proved = problem.target.ruled_out
    return ~problem.target.evaded & ~((proved > 0) & (proved >= radii(problem.ball, problem.x)))


def decide(problem: Problem, effort: float, rejects: bool) -> None:
    """Within each sample's radius.

    A wrong answer that a defence rejects decides nothing. Against one, the program goes on to the
    surest wrong answer, which is the likeliest to be accepted.
    """
    _solve(problem, _SHARE_OF_SMALL_PROGRAMS, deepest=rejects)
    if len(rows := rows_where(undecided(problem))):
        search_trees(problem.subset(rows), _FIRST_QUERIES)
        problem.target.credit("trees")
    if len(rows := rows_where(undecided(problem))):
        _solve(problem.subset(rows), effort * _SHARE_AT_ONE_RADIUS, deepest=rejects)


def find_nearest(problem: Problem, effort: float) -> Tensor:
    """Searches just inside each sample's nearest evasion, until it is proved that none is nearer.

    Every other round halves the distance that is left, since an evasion that the program finds
    may be hardly nearer than the last. Returns the rows that it leaves undecided.
    """
    search_trees(problem, 4 * _FIRST_QUERIES, nearest=True)
    target, rows = problem.target, all_rows(problem.x)
    target.credit("trees")
    for round_ in range(_MOST_ROUNDS):
        inside, known = _inside_the_nearest(problem), target.ruled_out
        if len(rows := rows[known[rows] < inside[rows]]) == 0:
            break
        if round_ % 2 == 0 and round_ and not problem.ball.counts:
            inside = (inside + known) / 2
        part = problem.subset(rows).within(inside[rows])
        _solve(part, effort * _SHARE_FOR_THE_NEAREST)
        rows = rows[~undecided(part)]
    return rows_where(target.ruled_out < _inside_the_nearest(problem))


def _inside_the_nearest(problem: Problem) -> Tensor:
    ball, nearest = problem.ball, problem.target.nearest
    inside = nearest - 1 if ball.counts else (_JUST_INSIDE * nearest - ball.slack).clamp_min(0)
    return torch.minimum(inside, radii(ball, problem.x))


def _solve(problem: Problem, effort: float, deepest: bool = False) -> None:
    target = problem.target
    assert target.trees is not None
    with suppress(NotApplicable):  # the trees proved not to be the model, so they only steer
        found = solve_trees(
            target.trees,
            lambda points, rows: target(points, rows).scores,
            problem.x,
            problem.y,
            problem.labels,
            problem.ball,
            effort * problem.budget.branches,
            deepest,
        )
        target.rule_out(radii(problem.ball, problem.x) * found.certified)
    target.credit(NAME)
