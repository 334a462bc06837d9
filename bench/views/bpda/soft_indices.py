"""Differentiable "shadows" of index tensors: along one more dimension, each value's chance."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

MOVES = {
    *("view", "unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "alias"),
    *("permute", "transpose", "t", "movedim", "expand", "expand_as", "broadcast_to", "repeat"),
    *("tile", "contiguous", "clone", "cpu", "getitem", "select", "slice", "narrow"),
}
"""Operations that only rearrange their first argument's values."""
CASTS = {"to", "type", "type_as", "float", "double", "half", "long", "int", "short", "byte", "bool"}
RANKINGS = {
    **dict.fromkeys(("argmax", "argmin", "max", "min"), ("input", "dim")),
    "topk": ("input", "k", "dim", "largest"),
}
"""With their first parameters."""
_RUNNERS_UP = 3
"""A choice of k is as soft as the values of so many times k are far apart."""


class Ranking(NamedTuple):
    """What an argmax, a top-k or the like has chosen from, and what it has chosen."""

    values: Tensor
    """With the options along the last dimension, and the best one highest."""
    axis: int
    kept: int
    """How many it chose. 0 for an operation that takes the best and has no dimension for it."""
    indices: Tensor


def ranking_of(name: str, args: Sequence[Any], kwargs: Any, result: Any) -> Ranking | None:
    """None for any other operation."""
    if name not in RANKINGS or (name in ("max", "min") and isinstance(result, Tensor)):
        return None
    given = dict(zip(RANKINGS[name], args, strict=False)) | kwargs
    x, axis = given["input"], given.get("dim", given.get("axis"))
    if axis is None:
        x, axis = (x, -1) if name == "topk" else (x.flatten(), 0)
    if x.ndim == 0:
        return None
    values = x.movedim(axis, -1)
    values = values if "min" not in name and given.get("largest", True) else -values
    indices = result if isinstance(result, Tensor) else result[1]
    return Ranking(values, axis % x.ndim, indices.shape[axis] if name == "topk" else 0, indices)


def chosen(ranking: Ranking, sharpness: float) -> Tensor:
    """The shadow of its indices."""
    x, axis, count, indices = ranking
    if not count:
        chances = (sharpness * x / x.detach().std().clamp_min(1e-20)).softmax(-1)
        return chances.reshape(*indices.shape, -1)
    top = x.detach().topk(min(_RUNNERS_UP * count, x.shape[-1])).values
    width = ((top[..., :1] - top[..., -1:]) / sharpness).clamp_min(1e-20)
    inside = torch.sigmoid((x - top[..., count - 1 : count]) / width)
    chances = inside / inside.sum(-1, keepdim=True)
    return chances.unsqueeze(axis).expand(*indices.shape, -1)


def followed(
    name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any, result: Tensor
) -> Tensor | None:
    """The shadow of what is made from such indices."""
    first = getattr(args[0], "shadow", None)
    if name in ("eq", "ne"):
        same = _chance_of_equality(*args[:2])
        return same if name == "eq" or same is None else 1 - same
    if first is None:
        return _looked_up(name, args, result)
    if name == "one_hot":
        return pad(first, (0, result.shape[-1] - first.shape[-1]))
    if result.is_floating_point() or result.dtype == torch.bool:
        return None
    if name in CASTS:
        return first
    if name in MOVES:
        places = torch.arange(args[0].numel(), device=result.device).view(args[0].shape)
        return first.reshape(-1, first.shape[-1])[func(places, *args[1:], **kwargs)]
    others = [arg for arg in args[1:] if isinstance(arg, Tensor)]
    if name in ("floordiv", "div", "remainder") and all(other.numel() == 1 for other in others):
        return _mapped(first, lambda values: func(values, *args[1:], **kwargs))
    return None


def _chance_of_equality(one: Any, other: Any) -> Tensor | None:
    one, other = (one, other) if hasattr(one, "shadow") else (other, one)
    chances = one.shadow
    if hasattr(other, "shadow"):
        return (chances * other.shadow).sum(-1) if chances.shape == other.shadow.shape else None
    values = torch.arange(chances.shape[-1], device=chances.device)
    return (chances * (values == torch.as_tensor(other, device=chances.device)[..., None])).sum(-1)


def _looked_up(name: str, args: Sequence[Any], result: Tensor) -> Tensor | None:
    """A look-up in a table of whole numbers, such as from neighbours to their labels."""
    if name != "getitem" or args[0].ndim != 1 or result.dtype != torch.long:
        return None
    index = args[1][0] if isinstance(args[1], list | tuple) else args[1]
    return _mapped(index.shadow, lambda values: args[0][values])


def _mapped(chances: Tensor, table: Callable[[Tensor], Tensor]) -> Tensor | None:
    values = table(torch.arange(chances.shape[-1], device=chances.device))
    return chances @ one_hot(values).to(chances) if values.min() >= 0 else None
