"""Square (Andriushchenko et al. 2020): random search that needs scores and no gradients."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import PositiveInt
from torch import Tensor

from bench import ArrayDomain, Ball, Params, Problem, TableBall

from ..batches import all_rows, by_norm, choose, per_sample, rows_where
from ..driver import Best, Loop, State, once_evaded
from ..losses import Loss, wrongness
from .proposals import FeatureProposals, Proposals
from .queried_sample import Found, QueriedSample, Request, Run
from .sparse_rs import Patches, Pixels
from .square_windows import L2Windows, LinfWindows

_FIRST_SHARE = 0.8
# The window's area halves after each of these queries, whatever the budget.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_DRAWN_AHEAD = 100
_CLEARLY_WRONG = 1e-5
# A search of any length runs through the schedule up to this query.
_LAST_WINDOW = 7000
_SMALL_WINDOW = 600
# A step keeps one of its queries at most, so a search that fills its calls still needs so many.
_FEWEST_STEPS = 24

Proposer = Callable[[Ball, Tensor, Tensor, int, Tensor], Tensor]
"""From the ball, the best and the clean inputs, the query's number and draws, to new inputs."""


class SquareParams(Params):
    queries: PositiveInt | None = None
    """Queries for each sample. The budget's unless set."""


@dataclass(kw_only=True)
class _State(State):
    draws: Tensor


def window_share(query: float) -> float:
    return _FIRST_SHARE / 2 ** bisect_left(_HALVINGS, query)


def proposals_for(problem: Problem) -> Proposals:
    if isinstance(domain := problem.ball.domain, ArrayDomain) and domain.has_gaps:
        return Proposals(problem)  # the others take one box for all samples
    known = {"linf": LinfWindows, "l2": L2Windows, "l0": Pixels, "patch": Patches}
    general = FeatureProposals if isinstance(problem.ball, TableBall) else Proposals
    return by_norm(problem.ball, known, general)(problem)


def square(problem: Problem) -> Tensor:
    clean = problem.labels.wrongness(problem.target(problem.x).scores, problem.y)
    proposal, rows = problem.x.clone(), rows_where(clean < 0)
    if len(rows) == 0:
        return proposal
    part = problem.subset(rows)
    windows, queries = proposals_for(part), problem.params.queries or problem.budget.queries

    def propose(ball: Ball, x: Tensor, origin: Tensor, query: int, draws: Tensor) -> Tensor:
        return windows.propose(ball, x, origin, window_share(query), draws)

    def finished(s: State) -> Tensor:
        return s.best_value > _CLEARLY_WRONG

    x, value = random_search(
        part, wrongness(part), windows.start(part), propose, windows.draws, queries, finished
    )
    proposal[rows] = choose(value >= 0, x, part.x)
    return proposal


def square_search(
    problem: Problem, loss: Loss, start: Tensor | None, queries: int, at_once: int = 1
) -> Best:
    """On any loss, until evaded. From Square's own start or, in small windows, a given one."""
    windows, first = proposals_for(problem), 0 if start is None else _SMALL_WINDOW
    rejects = problem.target(problem.x).margin is not None

    def propose(ball: Ball, x: Tensor, origin: Tensor, query: int, draws: Tensor) -> Tensor:
        share = window_share(first + (_LAST_WINDOW - first) * query / queries)
        new = windows.propose(ball, x, origin, share, draws)
        if rejects and query % 2:
            # Square keeps to the ball's surface, where a detector may reject everything.
            inward = draws[:, -1] < 0.2
            new = x.lerp(choose(inward, origin, new), per_sample(draws[:, -2] ** 2, x))
            new = ball.project(new, origin) if ball.counts else new
        return new

    start = windows.start(problem) if start is None else start
    draws = windows.draws + 2 if rejects else windows.draws
    # Queries at once fill a small batch, and the longer a search, the fewer of them it accepts.
    tries = max(3, math.isqrt(queries) // 4, min(at_once, queries // _FEWEST_STEPS))
    tries |= 1  # odd, for the two kinds to alternate
    queries -= tries + 1  # for the first two calls, and the last step's overrun
    finished = once_evaded(problem)
    return random_search(problem, loss, start, propose, draws, queries, finished, tries)


def square_run(
    sample: QueriedSample, windows: Proposals, at: Found, radius: float, queries: int, first: int
) -> Run[Found]:
    """For one sample under a limit on queries, from the schedule's query number `first`.

    A step's proposals that each gain are also tried together, so that few of its queries are lost.
    """
    ball, count = sample.ball.within(radius), sample.at_once
    origins = sample.origins(count)
    for query in range(first, first + queries, count):
        share, draws = window_share(query % _LAST_WINDOW), sample.uniform(count, windows.draws + 1)
        points = windows.propose(ball, at.point.expand_as(origins), origins, share, draws)
        points = points.reshape(origins.shape)
        if float(at.answers.margin) > 0 and sample.is_continuous:
            # Square keeps to the ball's surface, where a detector may reject everything.
            points[:2] = at.point.lerp(origins[:2], per_sample(draws[:2, -1] ** 2, points))
        answers = yield Request("square", points)
        merits = answers.merit()
        gains, found = merits > at.merit(), Found.among(points, answers, merits)
        if int(gains.sum()) > 1:
            together = sample.project(at.point + (points[gains] - at.point).sum(0), radius)
            joint = Found(together, (yield Request("square", together)))
            found = max(found, joint, key=Found.merit)
        if found.merit() >= at.merit() or sample.is_randomised:
            at = found
        if at.evades and radius > sample.goal:
            break
    return at


def random_search(
    problem: Problem,
    loss: Loss,
    start: Tensor,
    propose: Proposer,
    draws: int,
    queries: int,
    finished: Callable[[State], Tensor],
    tries: int = 1,
) -> Best:
    """Keeps each proposal that does not lower the loss.

    Each step makes `tries` of a sample's queries at once, and goes on from the best.
    """
    state = _State.at(problem, start, draws=all_rows(start))
    state.best, state.best_value = start, loss(problem.target(start), state.rows)
    loop = Loop(state, finished)
    for step, s in loop.steps(math.ceil(queries / tries)):
        if step % _DRAWN_AHEAD == 0:
            s.draws = problem.random.subset(s.rows).uniform(_DRAWN_AHEAD, tries, draws)
        x, origin, at = (_repeated(part, tries) for part in (s.best, s.origin, s.rows))
        drawn = s.draws.select(1, step % _DRAWN_AHEAD).flatten(0, 1)
        x = propose(problem.ball.subset(at), x, origin, step * tries, drawn)
        value = loss(problem.target(x, at), at)
        if tries > 1:
            value, chosen = value.view(-1, tries).max(1)
            x = x.index_select(0, chosen + tries * all_rows(chosen))
        # Equal is accepted, so that the search can cross the plateaus of a quantised model.
        accept = value >= s.best_value
        # On a GPU a finished sample stays in the batch for some steps, and must keep its point.
        s.keep(accept if x.is_cpu else accept & ~finished(s), x, value)
    return loop.best()


def _repeated(batch: Tensor, times: int) -> Tensor:
    return batch if times == 1 else batch.repeat_interleave(times, 0)
