"""Restarts and targets as the reference runs them: each run on the samples still right."""

from collections.abc import Callable

from pydantic import PositiveInt
from torch import Tensor

from bench import Params, Problem

from .batches import rows_where, runs_at_once

Run = Callable[[Problem, Tensor], tuple[Tensor, Tensor]]
"""From some samples and a target class for each, to proposals and where those are wrong."""


class TargetedParams(Params):
    steps: PositiveInt | None = None
    """Steps for each target. The budget's unless set."""
    targets: PositiveInt | None = None
    """How many of the highest-scoring wrong classes are aimed at. The budget's unless set."""


def with_restarts(problem: Problem, attempt: Run, runs: int) -> Tensor:
    """Run k aims at the k-th best wrong class. A sample that no run breaks stays clean."""
    errors = problem.labels.errors(problem.target(problem.x).scores, problem.y)
    ranked = errors.argsort(dim=1, descending=True, stable=True)
    proposal, right = problem.x.clone(), errors.amax(1) < 0
    classes = ranked[:, [number % ranked.shape[1] for number in range(runs)]]
    # The first run breaks most of those that any does, so it runs alone.
    for some in classes[:, :1], *classes[:, 1:].split(runs_at_once(problem.x), dim=1):
        rows, count = rows_where(right), some.shape[1]
        if len(rows) * count == 0:
            break
        found, wrong = attempt(problem.subset(rows.repeat(count)), some[rows].T.flatten())
        for its_found, its_wrong in zip(found.chunk(count), wrong.chunk(count), strict=True):
            first = its_wrong & right[rows]
            proposal[rows[first]], right[rows[first]] = its_found[first], False
    return proposal


def target_count(problem: Problem) -> int:
    wrong = len(problem.labels.main) - 1 if problem.labels.target is None else 1
    return min(problem.params.targets or problem.budget.targets, wrong)
