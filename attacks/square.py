"""Square (Andriushchenko et al. 2020): random search that needs scores and no gradients."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor

from bench import ArrayDomain, Ball, Params, Problem, TableBall

from .batches import Running, all_rows, by_norm, choose, keep, may_look, rows_where, take
from .losses import Loss, wrongness
from .proposals import Proposals
from .sparse_rs import Patches, Pixels
from .tables import Features
from .windows import L2Windows, LinfWindows

_FIRST_SHARE = 0.8
# The window's area halves after each of these queries, whatever the budget.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_DRAWN_AHEAD = 100
_CLEARLY_WRONG = 1e-5

Proposer = Callable[[Ball, Tensor, Tensor, int, Tensor], Tensor]
"""From the ball, the best and the clean inputs, the query's number and draws, to new inputs."""


class SquareParams(Params):
    queries: PositiveInt | None = None
    """Queries for each sample. The budget's unless set."""


@dataclass
class _State(Running):
    origin: Tensor
    x: Tensor
    value: Tensor
    draws: Tensor


def window_share(query: float) -> float:
    return _FIRST_SHARE / 2 ** bisect_left(_HALVINGS, query)


def proposals_for(problem: Problem) -> Proposals:
    if isinstance(domain := problem.ball.domain, ArrayDomain) and domain.has_gaps:
        return Proposals(problem)  # the others take one box for all samples
    known = {"linf": LinfWindows, "l2": L2Windows, "l0": Pixels, "patch": Patches}
    general = Features if isinstance(problem.ball, TableBall) else Proposals
    return by_norm(problem.ball, known, general)(problem)


def square(problem: Problem) -> Tensor:
    clean = problem.labels.wrongness(problem.target(problem.x).scores, problem.y)
    proposal, rows = problem.x.clone(), rows_where(clean < 0)
    if len(rows):
        part = problem.subset(rows)
        windows = proposals_for(part)
        x, value = random_search(
            part,
            wrongness(part),
            windows.start(part),
            lambda ball, x, at, query, draws: windows.propose(
                ball, x, at, window_share(query), draws
            ),
            windows.draws,
            problem.params.queries or problem.budget.queries,
            finished=lambda value, _: value > _CLEARLY_WRONG,
        )
        proposal[rows] = choose(value >= 0, x, part.x)
    return proposal


def until_evaded(problem: Problem) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda _, rows: take(problem.target.evaded, rows)


def random_search(
    problem: Problem,
    loss: Loss,
    start: Tensor,
    propose: Proposer,
    draws: int,
    queries: int,
    finished: Callable[[Tensor, Tensor], Tensor],
    tries: int = 1,
) -> tuple[Tensor, Tensor]:
    """Keeps each proposal that does not lower the loss. Returns the best inputs and their losses.

    `finished` tells from the losses and the rows which samples are done. Each step makes `tries`
    of a sample's queries at once and goes on from the best, which fills a small batch.
    """
    rows = all_rows(start)
    best, value = start.clone(), loss(problem.target(start), rows)
    s = _State(rows, problem.x, start, value.clone(), draws=rows)
    for step, query in enumerate(range(0, queries, tries)):
        done = finished(s.value, s.rows)
        if (looks := may_look(start, step)) and done.any():
            best[s.rows], value[s.rows] = s.x, s.value
            s = s.only(~done)
            if len(s.rows) == 0:
                break
        if step % _DRAWN_AHEAD == 0:
            s.draws = problem.random.subset(s.rows).uniform(_DRAWN_AHEAD, tries, draws)
        x, origin, at = (_repeated(part, tries) for part in (s.x, s.origin, s.rows))
        drawn = s.draws.select(1, step % _DRAWN_AHEAD).flatten(0, 1)
        x = propose(problem.ball.subset(at), x, origin, query, drawn)
        new = loss(problem.target(x, at), at)
        if tries > 1:
            new, chosen = new.view(-1, tries).max(1)
            x = x.index_select(0, chosen + tries * all_rows(chosen))
        # Equal is accepted, so that the search can cross the plateaus of a quantised model.
        accept = new >= s.value if looks else (new >= s.value) & ~done
        s.x, s.value = keep(accept, x, s.x), torch.where(accept, new, s.value)
    best[s.rows], value[s.rows] = s.x, s.value
    return best, value


def _repeated(batch: Tensor, times: int) -> Tensor:
    return batch if times == 1 else batch.repeat_interleave(times, 0)
