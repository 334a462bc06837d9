"""The search of a finite ball, such as the common corruptions: it tries one input after another."""

from itertools import islice, product

from torch import Tensor

from bench import FiniteBall, Problem

from ..batches import radii, rows_where


def enumerate_inputs(problem: Problem, queries: int | None = None, first: int = 0) -> Tensor:
    """Each sample's evading point, or else its clean one, from at most `queries` queries.

    It needs only decisions. Every kind comes at the highest severity before any at a lower one,
    from the place `first` in that order. A sample gets no more queries once it is evaded.
    """
    ball, target = problem.ball, problem.target
    assert isinstance(ball, FiniteBall)
    highest = radii(ball, problem.x).floor().clamp_max(ball.severities)
    changes = product(range(ball.severities), range(len(ball.kinds)))
    for milder, kind in islice(changes, first, None if queries is None else first + queries):
        rows = rows_where(~target.evaded & (highest > milder))
        if len(rows) == 0:
            break
        target(ball.point(kind, 1, problem.x[rows]) * (highest[rows, None] - milder), rows)
    return target.evading(problem.x)
