"""What the searches share that need only the model's decision, for when its scores are flat.

Each finds an evading input far away, and turns its direction so that the boundary comes nearer.
"""

from dataclasses import dataclass, fields
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from bench import Problem

from ..batches import all_rows, choose, radii
from ..driver import Best, Loop, State, once_evaded


@dataclass(kw_only=True)
class RayState(State):
    """`best` is the nearest evading query, in the ball or not, and its value minus its distance."""

    direction: Tensor
    radius: Tensor
    """Where the boundary lies along `direction`; inf until something has evaded."""
    stride: Tensor
    """How far `radius` moves at once, as a share of it."""
    turn: Tensor

    @classmethod
    def first(cls, problem: Problem, **own: Any) -> Self:
        x, zeros = problem.x, problem.x.new_zeros(len(problem.x))
        ray = {"direction": torch.ones_like(x), "radius": zeros + torch.inf}
        return cls.at(problem, x, **ray, stride=zeros, turn=zeros.long(), **own)


Ray = TypeVar("Ray", bound=RayState)


class ResumedLoop(Loop[Ray]):
    """Goes on where the last run with that `memory` left each sample, and leaves its state."""

    def __init__(self, problem: Problem, state: Ray, memory: dict[str, Tensor]) -> None:
        self._memory, names = memory, {one.name for one in fields(state)} - {"ball", "rows"}
        for name in names & memory.keys():
            setattr(state, name, choose(memory["has_run"], memory[name], getattr(state, name)))
        memory |= {name: getattr(state, name).clone() for name in names - {"origin"}}
        memory["has_run"] = torch.ones_like(state.rows, dtype=torch.bool)
        super().__init__(state, once_evaded(problem))

    def best(self) -> Best:
        for name in self._memory.keys() - {"has_run"}:
            self._memory[name][self._state.rows] = getattr(self._state, name)
        return super().best()


def query(problem: Problem, s: RayState, deltas: Tensor) -> Tensor:
    """[B, k]: which of the perturbations [B, k, ...] evade. The nearest is kept."""
    rows = s.rows.repeat_interleave(deltas.shape[1])
    x = problem.ball.clip((s.origin[:, None] + deltas).flatten(0, 1), problem.x[rows])
    evades = problem.labels.evades(problem.target(x, rows), problem.y[rows])
    lengths = problem.ball.length(x - problem.x[rows]).masked_fill(~evades, torch.inf)
    length, nearest = lengths.view(len(deltas), -1).min(1)
    s.keep(-length > s.best_value, x.view_as(deltas)[all_rows(deltas), nearest], -length)
    return evades.view(len(deltas), -1)


def not_under_eps(s: RayState, radius: Tensor, evading: Tensor) -> Tensor:
    """`radius`, but no less than ε until that evades: there a query has the most room."""
    return torch.where(evading > s.ball.reach, radius.clamp_min(radii(s.ball, radius)), radius)


def random_radius(problem: Problem, rows: Tensor) -> Tensor:
    """From ε to the far side of the bounds, since a detector rejects what is far away."""
    farthest = problem.ball.diameter(problem.x)
    near = radii(problem.ball, problem.x)[rows].clamp_min(1e-3 * farthest)
    draws = problem.random.subset(rows).uniform()
    return near * (farthest / near) ** (1.5 * draws).clamp_max(1)
