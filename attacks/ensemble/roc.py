"""`roc`: for each sample, the wrong answer that the detector suspects least (Stutz et al. 2020).

That one input tells for every threshold whether the sample is evaded. The race of `worst-case` is
run against the next threshold below the least margin so far, until it fails. So each sample is
searched in vain only once, as for a single threshold.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bench import Output, Problem

from ..batches import rows_where
from ..gradient.apgd import apgd
from .worst_case import evade

_TRUE_POSITIVE_RATES = (0, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
"""The thresholds that are raced against accept these shares of the right clean samples."""
_STEP_SIZES = (0.5, 0.1)
"""In ε, of the runs that lower the margin from the best point."""
_NOT_WRONG = -1e4
"""Below any loss that a wrong answer can have."""


def roc(problem: Problem) -> Tensor:
    scores, margin = problem.target(problem.x)
    rows = rows_where(problem.labels.correct(Output(scores), problem.y))
    if margin is None or len(rows) == 0:
        return problem.x
    places = [max(math.ceil(rate * len(rows) - 1e-9) - 1, 0) for rate in _TRUE_POSITIVE_RATES]
    thresholds = margin[rows].sort().values[places]
    thresholds = torch.cat([thresholds, margin.new_zeros(1)]).unique()
    while len(rows):
        below = torch.searchsorted(thresholds, problem.target.least_margin[rows]) - 1
        rows, aims = rows[below >= 0], thresholds[below[below >= 0]]
        if len(rows) == 0:
            break
        part = problem.subset(rows).accepting(aims)
        # A sample that this threshold rejects when clean still has its place on the curve.
        part = replace(part, correct=torch.ones_like(rows, dtype=torch.bool))
        evade(part, problem.params.effort)
        _lower_margins(part, thresholds[0])
        rows = rows[part.target.evaded]
    return _least_suspected(problem)


def _lower_margins(problem: Problem, lowest: Tensor) -> None:
    """Goes on past the threshold that was aimed at, which saves races and fills in the curve."""
    found = problem.target.least_margin
    rows = rows_where(found.isfinite() & (found > lowest))
    if len(rows) == 0 or not problem.target.differentiable:
        return
    part = problem.subset(rows).accepting(lowest.expand(len(rows)))

    def loss(output: Output, at: Tensor) -> Tensor:
        assert output.margin is not None
        wrongness = part.labels.wrongness(output.scores, part.y[at])
        return torch.where(wrongness > 0, -output.margin.asinh(), _NOT_WRONG + wrongness)

    for size in _STEP_SIZES:
        apgd(part, loss, _least_suspected(part), max(problem.budget.steps // 4, 2), size)


def _least_suspected(problem: Problem) -> Tensor:
    """The clean input where no wrong answer is known."""
    least = problem.target.least_margin
    return problem.accepting(least.where(least.isfinite(), 0)).target.evading(problem.x)
