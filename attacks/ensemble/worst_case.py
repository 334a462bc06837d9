"""`worst-case` and `adaptive`: an opening that ranks the samples, and then the race."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from bench import BenchError, FiniteBall, Output, Params, Problem

from ..batches import radii, rows_where
from ..black_box.enumeration import enumerate_inputs
from ..black_box.tree_program import can_be_solved, decide
from ..black_box.trees import has_trees
from ..query_limited.race import spend_queries
from .near_misses import NearMisses
from .objectives import Evasion, Expectation
from .scheduler import (
    Arm,
    Entry,
    FreeArm,
    arms_of,
    far_end_arm,
    race,
    race_until_settled,
    rounds_for,
)
from .searches import (
    DEEPFOOL,
    FRANK_WOLFE,
    GRID,
    SCREENING,
    SQUARE,
    TREES,
    BuiltIn,
    gaps_are_reliable,
    searches_for,
    steps_by_planes,
)
from .votes import evade_vote

STANDARD_STEPS = 100
"""The budget for which the rounds were chosen. A smaller one counts as less effort."""
_OPENING_STEPS = 10
_SCREENING_CALLS = 4
"""Towards each likely class. Three steps rank the classes far better than their scores do."""
_LESS_WITH_SCORES = 5
"""Scores show where to refine a grid, which then needs half as many points along each axis."""
_COARSEST_GRID = 200
"""Queries: five points along each of three axes, and a run from the best."""
_ON_EVERY_SAMPLE = 1 / 4
"""Of the budget. `adaptive` has two rounds fewer, since none of its rounds narrows."""
_ESTIMATING_BY_SCORES, _ESTIMATING_BY_DECISIONS = 0.1, 0.3
"""Of the budget's queries: about what estimated slopes need to do as well as a gradient."""


class EffortParams(Params):
    effort: float = Field(1.0, gt=0, allow_inf_nan=False)
    """Each doubling adds a round of longer searches, so more effort never raises the figure."""


class WorstCaseParams(EffortParams):
    precision: Literal["auto", "float32"] = "auto"
    """`auto` makes the short runs in bfloat16 where that is faster and steers as well."""


def worst_case(problem: Problem) -> Tensor:
    return evade(problem, problem.params.effort, rough=problem.params.precision == "auto")


def adaptive(problem: Problem) -> Tensor:
    return evade(problem, problem.budget.restarts, everyone=True)


def evade(problem: Problem, effort: float, rough: bool = False, everyone: bool = False) -> Tensor:
    """With `everyone`, what a sample gets does not depend on the others."""
    for search in problem.searches:
        if isinstance(search, BuiltIn) and not search.works(problem):
            raise BenchError(f"the search {search.name} does not work here. Leave it out")
    if isinstance(problem.ball, FiniteBall):
        return enumerate_inputs(problem)
    if (queries := problem.target.queries_left) is not None:
        return spend_queries(problem, queries)
    if problem.target.votes:
        starts = [evade(bare, effort, rough, everyone) for bare in problem.surrogates]
        return evade_vote(problem, starts, effort * problem.budget.steps / STANDARD_STEPS, everyone)
    objective: Evasion | Expectation
    if problem.target.randomised:
        objective = Expectation(problem)
    else:
        objective = Evasion(problem, rough, only_correct=not everyone)
    _open(objective, problem, effort)

    own = objective.own
    if len(unbroken := rows_where(objective.gaps(own) > 0)) == 0:
        return objective.proposal()
    flat, entries = own.is_flat(unbroken), []
    if GRID.works(problem):  # no ranking tells where a narrow peak is, so every sample gets it
        queries = problem.budget.queries // (1 if flat else _LESS_WITH_SCORES)
        objective.attempt(GRID, own, unbroken, max(queries, _COARSEST_GRID))
    elif _has_only_queries(objective, problem) and not everyone:
        share = _ESTIMATING_BY_DECISIONS if flat else _ESTIMATING_BY_SCORES
        queries = int(share * problem.budget.queries) * len(unbroken)
        own.offer(unbroken, spend_queries(problem.subset(unbroken), queries))
    for view in objective.views:
        its = problem if view is own else view.problem
        searches = searches_for(its, view.loss.rejects, view is not own, flat)
        entries.append(Entry(view, searches, gaps_are_reliable(its if view.routed else problem)))
    built_in: list[Arm | FreeArm] = [*arms_of(entries)]
    # Otherwise every arm starts on all the samples.
    if gaps_are_reliable(problem) and not GRID.works(problem):
        built_in.append(far_end_arm(SQUARE, own))
        climbs = own.has_gradient and not has_trees(problem)
        if isinstance(objective, Evasion) and climbs and not everyone:
            built_in.append(NearMisses(objective))
    added = arms_of([Entry(view, problem.searches, False) for view in objective.views])
    budget = problem.budget.steps / STANDARD_STEPS * (_ON_EVERY_SAMPLE if everyone else 1)
    standard, rounds = rounds_for(budget), rounds_for(budget * effort)
    # Added searches start after the standard rounds at any effort, so that they disturb none.
    done = standard if added else min(standard, rounds)
    if everyone or problem.target.randomised:  # where luck alone closes some gaps in every round
        race(objective, built_in, range(done), everyone)
    else:
        done = race_until_settled(objective, built_in, done)
    race(objective, added, range(min(standard, rounds)), everyone)
    race(objective, [*built_in, *added], range(done, done + rounds - standard), everyone)
    return objective.proposal()


def _has_only_queries(objective: Evasion | Expectation, problem: Problem) -> bool:
    """Then the race for queries comes first, whose estimated slopes find what Square misses."""
    has_gradient = any(view.has_gradient for view in objective.views)
    return not (has_gradient or has_trees(problem) or problem.target.randomised)


def _open(objective: Evasion | Expectation, problem: Problem, effort: float) -> None:
    """What every sample gets: the searches that are all but exact, and a few steps on each view."""
    own = objective.own

    def unbroken() -> Tensor:
        return rows_where(objective.gaps(own) > 0)

    rows, x = _other_samples(problem, own.loss.clean, unbroken())
    if len(rows):
        own.offer(rows, x)
        objective.take_over("other-sample", own, rows)
    if can_be_solved(problem) and len(rows := unbroken()):
        decide(problem.subset(rows), effort, own.loss.rejects)
    if TREES.works(problem) and len(rows := unbroken()):
        objective.attempt(TREES, own, rows, problem.budget.queries)
    for view in objective.views:
        if view.has_gradient and len(rows := unbroken()):
            view.open(rows, _OPENING_STEPS)
            objective.take_over(SCREENING.name, view, rows)
    for view in objective.views:
        # Three steps of APGD would not show how near a route is that must first be reached.
        for search in FRANK_WOLFE if steps_by_planes(view.problem) else SCREENING, DEEPFOOL:
            if view.has_gradient and search.works(view.problem) and len(rows := unbroken()):
                view.run_towards(search, rows, view.likely_classes(rows), _SCREENING_CALLS)
                objective.take_over(search.name, view, rows)


def _other_samples(problem: Problem, clean: Output, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Those rows whose ball is the whole domain, and for each the sample that evades it best."""
    x, ball = problem.x, problem.ball
    rows = rows[radii(ball, x)[rows] >= ball.diameter(x)]
    if len(rows) == 0 or not ball.moves_inputs:
        return rows[:0], x[:0]
    others = [problem.labels.loss(clean, y.expand(len(x), -1)).argmax() for y in problem.y[rows]]
    return rows, ball.subset(rows).project(x[torch.stack(others)], x[rows])
