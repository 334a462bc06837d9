"""Functions with a hard step inside, spelt out so that a watcher sees that step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _threshold(x: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    given = x.clone()
    result = torch.where(given > threshold, given, value)
    return x.copy_(result) if inplace else result


def _hardshrink(x: Tensor, lambd: float = 0.5) -> Tensor:
    return torch.where(x.abs() > lambd, x, 0.0)


def _gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 0, dim: int = -1
) -> Tensor:
    soft = ((logits - torch.empty_like(logits).exponential_().log()) / tau).softmax(dim)
    if not hard:
        return soft
    chosen = functional.one_hot(soft.argmax(dim), soft.shape[dim]).to(soft).movedim(-1, dim)
    return chosen - soft.detach() + soft


COMPOSITES: dict[str, Callable[..., Any]] = {
    "threshold": _threshold,
    "threshold_": partial(_threshold, inplace=True),
    "hardshrink": _hardshrink,
    "gumbel_softmax": _gumbel_softmax,
}
