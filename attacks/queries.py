"""Square's search on any loss, at any length, for attacks that know what has evaded."""

from torch import Tensor

from bench import Ball, Problem

from .batches import choose, per_sample
from .losses import Loss
from .square import proposals_for, random_search, until_evaded, window_share

# Every search runs through Square's schedule up to this query, however few it makes itself.
_LAST_WINDOW = 7000
_SMALL_WINDOW = 600


def query_search(
    problem: Problem, loss: Loss, start: Tensor | None, queries: int, tries: int, rejects: bool
) -> tuple[Tensor, Tensor]:
    """From Square's own start or, in small windows, a given one. The best inputs and losses."""
    windows, first = proposals_for(problem), 0 if start is None else _SMALL_WINDOW

    def propose(ball: Ball, x: Tensor, origin: Tensor, query: int, draws: Tensor) -> Tensor:
        share = window_share(first + (_LAST_WINDOW - first) * query / queries)
        new = windows.propose(ball, x, origin, share, draws)
        if rejects and query % 2:
            # Square keeps to the ball's surface, where a detector may reject everything.
            inward = draws[:, -1] < 0.2
            new = x.lerp(choose(inward, origin, new), per_sample(draws[:, -2] ** 2, x))
            new = ball.project(new, origin) if ball.counts else new
        return new

    start, draws = windows.start(problem) if start is None else start, windows.draws + 2 * rejects
    return random_search(
        problem, loss, start, propose, draws, queries, until_evaded(problem), tries
    )
