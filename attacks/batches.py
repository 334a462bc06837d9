"""Tensors whose first dimension is the sample."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self, TypeVar

import torch
from torch import Tensor

from bench import Ball

_STEPS_BETWEEN_GPU_WAITS = 25
_VALUES_AT_ONCE = 256
Method = TypeVar("Method")


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """`values` [B] shaped to broadcast against `like` [B, ...]."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def choose(mask: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """For each sample, its row of `chosen` where `mask` [B] holds."""
    return torch.where(per_sample(mask, chosen), chosen, otherwise)


def keep(mask: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """`choose` for finite values, on which it is as exact and several times faster."""
    return old.lerp(new, per_sample(mask, new).to(new.dtype))


def take(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, in a third of the time."""
    return values.index_select(0, rows)


def scaled(values: Tensor) -> Tensor:
    """Each sample over its largest size."""
    return values / per_sample(values.flatten(1).abs().amax(1).clamp_min(1e-37), values)


def radii(ball: Ball, x: Tensor) -> Tensor:
    """[B]: each sample's ε."""
    return x.new_zeros(len(x)) + ball.eps


def by_norm(ball: Ball, known: Mapping[str, Method], general: Method) -> Method:
    """A method written for the ball's norm, if there is one and the ball's points are inputs."""
    return known.get(ball.norm, general) if ball.moves_inputs else general


def rows_where(mask: Tensor) -> Tensor:
    return mask.nonzero().flatten()


def keep_highest(kept: Tensor, values: Tensor, rows: Tensor, x: Tensor, value: Tensor) -> Tensor:
    """Writes each `x` whose `value` is its row's highest yet into `kept`. Returns those values."""
    highest = values.scatter_reduce(0, rows, value.nan_to_num(-torch.inf, None, -torch.inf), "amax")
    better = (value == highest[rows]) & (value > values[rows])
    # A sample may stand in `rows` several times, and only one of its inputs may be written.
    winner = torch.full_like(highest, -1, dtype=torch.long)
    winner.scatter_reduce_(0, rows[better], rows_where(better), "amax")
    kept[winner >= 0] = x[winner[winner >= 0]]
    return highest


def raise_to(table: Tensor, rows: Tensor, goal: Tensor, value: Tensor) -> None:
    """Raises each `table[row, goal]` to its highest `value`."""
    raised = table.flatten().scatter_reduce(0, rows * table.shape[1] + goal, value, "amax")
    table.copy_(raised.view_as(table))


def all_rows(x: Tensor) -> Tensor:
    return torch.arange(len(x), device=x.device)


def runs_at_once(x: Tensor) -> int:
    """For each sample. On tiny inputs a step costs much the same for several runs as for one."""
    return max(1, _VALUES_AT_ONCE // x.shape[1:].numel())


def may_look(x: Tensor, step: int) -> bool:
    """Whether a loop may branch on a tensor's value now. A GPU has to be waited for, so rarely."""
    return x.is_cpu or step % _STEPS_BETWEEN_GPU_WAITS == 0


@dataclass
class Running:
    """The state of the samples that a loop is still working on."""

    rows: Tensor

    def only(self, mask: Tensor) -> Self:
        kept = rows_where(mask)
        return replace(self, **{f.name: take(getattr(self, f.name), kept) for f in fields(self)})
