"""ONNX's operators that make indices, or that read and write at indices that may follow the input.

Each makes the torch call that a module would make, since stand-in gradients act on those calls.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .values import alike, as_tensor, ints

Reduction = Literal["none", "add", "mul", "max", "min"]
_REDUCTIONS = {"mul": "prod", "max": "amax", "min": "amin"}


def _position_of(name: str) -> Callable[..., Tensor]:
    def position(x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        x = as_tensor(x)
        if select_last_index:
            return x.shape[axis] - 1 - getattr(x.flip(axis), name)(axis, keepdim=bool(keepdims))
        return getattr(x, name)(axis, keepdim=bool(keepdims))

    return position


def _top_k(
    x: Any, k: Any, *, axis: int = -1, largest: int = 1, sorted: Literal[1] = 1
) -> tuple[Tensor, Tensor]:
    """Of equal values the earlier comes first, which torch's topk does not promise."""
    x, count = as_tensor(x), ints(k)[0]
    values, indices = torch.topk(x, count, axis, bool(largest), bool(sorted))

    def stable() -> Tensor:
        order = x.detach().argsort(dim=axis, descending=bool(largest), stable=True)
        return order.narrow(axis, 0, count)

    if torch.compiler.is_exporting():
        return values, stable()
    with torch._C.DisableTorchFunction():  # in place, so that a stand-in still knows its indices
        order = stable()
        tied = x.gather(axis, order) == x.gather(axis, indices)
        indices.data.copy_(order.where(tied, indices))
    return values, indices


def _are_within(indices: Tensor, size: int) -> bool:
    """Whether torch can take them as they are. ONNX also counts from the end."""
    if torch.compiler.is_exporting():
        return False
    with torch._C.DisableTorchFunction():  # this is no branch of the model's
        return bool(((indices >= 0) & (indices < size)).all())


def _from_start(indices: Tensor, size: int) -> Tensor:
    indices = indices.long()
    return indices if _are_within(indices, size) else indices + size * (indices < 0)


def _one_hot(indices: Any, depth: Any, values: Any, *, axis: int = -1) -> Tensor:
    count = ints(depth)[0]
    indices = _from_start(as_tensor(indices), count)
    if _are_within(indices, count):
        hot = functional.one_hot(indices, count)
    else:  # an index that is out of range turns nothing on
        hot = (indices[..., None] == torch.arange(count, device=indices.device)).long()
    if isinstance(values, Tensor) or ints(values) != [0, 1]:
        off, on = alike(hot, values)[1]
        hot = hot.to(on.dtype)
        hot = hot * on + (1 - hot) * off
    return hot if axis in (-1, hot.ndim - 1) else hot.movedim(-1, axis)


def _gather_elements(x: Any, indices: Any, *, axis: int = 0) -> Tensor:
    x, indices = alike(as_tensor(x), indices)
    return x.gather(axis, _from_start(indices, x.shape[axis]))


def _gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Tensor:
    x, indices = alike(as_tensor(x), indices)
    batches = [
        torch.arange(side, device=x.device).view(-1, *[1] * (indices.ndim - 2 - axis))
        for axis, side in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batches, *indices.unbind(-1))]


def _scatter_elements(
    x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    x, indices, updates = alike(as_tensor(x), indices, updates)
    indices = _from_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    if reduction == "add":
        return x.scatter_add(axis, indices, updates)
    return x.scatter_reduce(axis, indices, updates, _REDUCTIONS[reduction])


def _scatter_nd(
    x: Any, indices: Any, updates: Any, *, reduction: Literal["none", "add"] = "none"
) -> Tensor:
    x, indices, updates = alike(as_tensor(x), indices, updates)
    return x.index_put(indices.unbind(-1), updates, accumulate=reduction == "add")


def _range(start: Any, limit: Any, delta: Any) -> Any:
    if isinstance(start, Tensor) and start.is_floating_point():
        count = ints(((limit - start) / delta).ceil().clamp_min(0))[0]
        return start + delta * torch.arange(count, device=start.device)
    return np.arange(ints(start)[0], ints(limit)[0], ints(delta)[0])


def _triangle(x: Any, k: Any = None, *, upper: int = 1) -> Tensor:
    diagonal = 0 if k is None else ints(k)[0]
    return as_tensor(x).triu(diagonal) if upper else as_tensor(x).tril(diagonal)


INDEXING: dict[str, Callable[..., Any]] = {
    "ArgMax": _position_of("argmax"),
    "ArgMin": _position_of("argmin"),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "NonZero": lambda x: as_tensor(x).nonzero().t(),
    "OneHot": _one_hot,
    "Range": _range,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TopK": _top_k,
    "Trilu": _triangle,
}
