"""Tensors whose first dimension is the sample."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeVar

import torch
from torch import Tensor

from bench import Ball

_OFFSETS = 2**16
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


def all_rows(x: Tensor) -> Tensor:
    return torch.arange(len(x), device=x.device)


def runs_at_once(x: Tensor) -> int:
    """For each sample. On tiny inputs a step costs much the same for several runs as for one."""
    return max(1, _VALUES_AT_ONCE // x.shape[1:].numel())


def cosine_decay(step: int, steps: int) -> float:
    """From 1 at the first step to 0 after the last."""
    return (1 + math.cos(math.pi * step / steps)) / 2


def noise(draw: Tensor, like: Tensor) -> Tensor:
    """Uniform numbers shaped like `like`, from one [B]: a stretch of a fixed random sequence."""
    return _stretches(like[0].numel(), like.device)[(draw * _OFFSETS).long()].view(like.shape)


@lru_cache(maxsize=8)
def _stretches(size: int, device: torch.device) -> Tensor:
    sequence = torch.rand(_OFFSETS + size, generator=torch.Generator().manual_seed(0))
    return sequence.to(device).unfold(0, size, 1)
