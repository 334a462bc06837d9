"""Tensors whose first dimension is the sample."""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

_STEPS_BETWEEN_GPU_WAITS = 25


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """`values` [B] shaped to broadcast against `like` [B, ...]."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def choose(mask: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """For each sample, its row of `chosen` where `mask` [B] holds."""
    return torch.where(per_sample(mask, chosen), chosen, otherwise)


def rows_where(mask: Tensor) -> Tensor:
    return mask.nonzero().flatten()


def all_rows(x: Tensor) -> Tensor:
    return torch.arange(len(x), device=x.device)


def may_look(x: Tensor, step: int) -> bool:
    """Whether a loop may branch on a tensor's value now. A GPU has to be waited for, so rarely."""
    return x.is_cpu or step % _STEPS_BETWEEN_GPU_WAITS == 0


@dataclass
class Running:
    """The state of the samples that a loop is still working on."""

    rows: Tensor

    def only(self, mask: Tensor) -> Self:
        kept = rows_where(mask)
        return replace(self, **{f.name: getattr(self, f.name)[kept] for f in fields(self)})
