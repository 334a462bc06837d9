"""The loop that every iterative method runs: it keeps the best point, and retires samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from bench import Ball, Problem

from .batches import all_rows, keep, rows_where, take

_STEPS_BETWEEN_GPU_WAITS = 25


class Best(NamedTuple):
    """Each sample's best point [B, ...] and its value [B], which is −inf if it has none."""

    x: Tensor
    value: Tensor


@dataclass(kw_only=True)
class State:
    """The samples that a loop still works on. A method adds a tensor [B, ...] for all else."""

    ball: Ball
    rows: Tensor
    """Their positions in the problem."""
    origin: Tensor
    x: Tensor
    best: Tensor
    best_value: Tensor

    @classmethod
    def at(cls, problem: Problem, start: Tensor, **own: Any) -> Self:
        """Until a point is kept, the best one is the clean input."""
        nothing = start.new_full((len(start),), -torch.inf)
        ball, x = problem.ball, problem.x
        return cls(
            ball=ball, rows=all_rows(x), origin=x, x=start, best=x, best_value=nothing, **own
        )

    def keep(self, where: Tensor, x: Tensor, value: Tensor) -> None:
        self.best = keep(where, x, self.best)
        self.best_value = torch.where(where, value, self.best_value)

    def keep_if_nearer(self, evades: Tensor, x: Tensor) -> None:
        """For a minimum-norm method, whose value is minus the distance."""
        value = -self.ball.length(x - self.origin)
        self.keep(evades & (value > self.best_value), x, value)

    def only(self, mask: Tensor) -> Self:
        at = rows_where(mask)
        tensors = {field.name for field in fields(self)} - {"ball"}
        changes = {name: take(getattr(self, name), at) for name in tensors}
        return replace(self, ball=self.ball.subset(at), **changes)


S = TypeVar("S", bound=State)


class Loop(Generic[S]):
    """`finished` tells from the state which samples need no more steps."""

    def __init__(self, state: S, finished: Callable[[S], Tensor] | None = None) -> None:
        self._state, self._finished = state, finished
        self._best = Best(state.best.clone(), state.best_value.clone())

    def steps(self, count: int) -> Iterator[tuple[int, S]]:
        """Each step's number, from 0, and the state for the caller to advance in place."""
        for step in range(count):
            # To branch on a tensor's value is to wait for the GPU, so that is done rarely.
            may_look = self._state.x.is_cpu or step % _STEPS_BETWEEN_GPU_WAITS == 0
            if may_look and self._finished is not None:
                self._retire(self._finished(self._state))
            if len(self._state.rows) == 0:
                return
            yield step, self._state

    def best(self) -> Best:
        """For all the samples, retired or not."""
        self._best.x[self._state.rows] = self._state.best
        self._best.value[self._state.rows] = self._state.best_value
        return self._best

    def _retire(self, finished: Tensor) -> None:
        if finished.any():
            self.best()
            self._state = self._state.only(~finished)


def once_evaded(problem: Problem) -> Callable[[State], Tensor]:
    """Ends a sample's search when any query has evaded it. For aware attacks."""
    return lambda state: take(problem.target.evaded, state.rows)
