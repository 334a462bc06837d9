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
_MOST_BLENDED = 2**26
"""Values in a soft gather, which holds every option for every index."""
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
    if result.is_floating_point() and name in _BY_INDEX:
        return _BY_INDEX[name](*args, **kwargs)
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


def _gathered(source: Tensor, dim: int, index: Tensor, *_: Any, **__: Any) -> Tensor | None:
    """The mean of the values that each index may pick."""
    chances, dim = getattr(index, "shadow", None), dim % source.ndim
    options = source.movedim(dim, -1).unsqueeze(dim)
    if chances is None or chances.numel() > _MOST_BLENDED:
        return None
    same = all(side in (1, own) for side, own in zip(options.shape, chances.shape, strict=True))
    return (chances * options).sum(-1) if same else None


def _rows(table: Tensor, index: Any, *_: Any, **__: Any) -> Tensor | None:
    """The mean of the rows that each index may pick, as from a codebook."""
    index, *others = index if isinstance(index, list | tuple) else [index]
    chances = getattr(index, "shadow", None)
    if others or chances is None or chances.ndim == index.ndim or chances.shape[-1] != len(table):
        return None
    return torch.tensordot(chances.to(table), table, 1)


def _marked(base: Tensor, dim: int, index: Tensor, *given: Any, **named: Any) -> Tensor | None:
    """A mask that is made by scattering one number, with each place's chance of getting it."""
    chances, (value, *others) = getattr(index, "shadow", None), (*given, *named.values())
    if chances is None or others or isinstance(value, Tensor):
        return None
    share = chances.sum(dim % base.ndim).movedim(-1, dim)
    return base + share * (value - base) if share.shape == base.shape else None


_BY_INDEX: dict[str, Callable[..., Tensor | None]] = {
    "gather": _gathered,
    "getitem": _rows,
    "embedding": lambda one, other, *_, **__: (  # torch.embedding takes the table first
        _rows(one, other) if one.is_floating_point() else _rows(other, one)
    ),
    "scatter": _marked,
}
