"""Differentiable "shadows" of index tensors: along one more dimension, each value's chance."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

TEMPERATURE = 0.25
"""A share of the values' spread, or of their mean distance from a threshold."""
_RUNNERS_UP = 3
"""A choice of k is as soft as the values of so many times k are far apart."""


def chosen(name: str, args: Sequence[Any], kwargs: Any, indices: Tensor) -> Tensor | None:
    """The shadow of the `indices` that argmax, argmin or topk gave."""
    names = ("input", "k", "dim", "largest") if name == "topk" else ("input", "dim")
    given = dict(zip(names, args, strict=False)) | kwargs
    if (axis := given.get("dim", -1 if name == "topk" else None)) is None:
        return None
    x = given["input"].movedim(axis, -1)
    x = x if name != "argmin" and given.get("largest", True) else -x
    if name != "topk":
        chances = (x / (TEMPERATURE * x.detach().std()).clamp_min(1e-20)).softmax(-1)
        return chances.reshape(*indices.shape, -1)
    count = indices.shape[axis]
    top = x.detach().topk(min(_RUNNERS_UP * count, x.shape[-1])).values
    width = (TEMPERATURE * (top[..., :1] - top[..., -1:])).clamp_min(1e-20)
    inside = torch.sigmoid((x - top[..., count - 1 : count]) / width)
    chances = inside / inside.sum(-1, keepdim=True)
    return chances.unsqueeze(axis % x.ndim).expand(*indices.shape, -1)


def followed(
    name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any, result: Tensor
) -> Tensor | None:
    """The shadow of what is made from such indices."""
    first, second = (getattr(arg, "shadow", None) for arg in (*args, None)[:2])
    if name == "one_hot" and first is not None:
        return pad(first, (0, result.shape[-1] - first.shape[-1]))
    if name in ("eq", "ne") and first is not None and second is not None:
        same = (first * second).sum(-1) if first.shape == second.shape else None
        return same if name == "eq" or same is None else 1 - same
    # A look-up, such as from neighbours to their labels, is done on every value.
    if name in ("floordiv", "div", "mod", "remainder") and isinstance(args[1], int):
        chances, table = first, lambda values: func(values, *args[1:], **kwargs)
    elif name == "getitem" and first is None and args[0].ndim == 1:
        chances, table = second, lambda values: args[0][values]
    else:
        return None
    if chances is None or result.dtype != torch.long:
        return None
    values = table(torch.arange(chances.shape[-1], device=result.device))
    return chances @ one_hot(values).to(chances) if values.min() >= 0 else None
