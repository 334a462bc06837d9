"""ONNX's operators that move values without changing them."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .values import alike, ints


def _reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    sides = ints(shape)
    return x.reshape([s or (0 if allowzero else x.shape[axis]) for axis, s in enumerate(sides)])


def reshape_any_batch(x: Any, shape: Any, batch: int | None) -> list[int]:
    """`shape`, with a first side that follows the batch."""
    sides = ints(shape)
    if not isinstance(x, Tensor) or len(sides) < 2 or sides[0] != batch:
        return sides
    return [x.shape[0] if -1 in sides else -1, *sides[1:]]


def _flatten(x: Any, *, axis: int = 1) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x: Any, axes: Any = None) -> Any:
    return x.squeeze() if axes is None else x.squeeze(tuple(ints(axes)))


def _unsqueeze(x: Any, axes: Any) -> Any:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), ints(axes)).shape)


def _transpose(x: Any, *, perm: Any = None) -> Any:
    order = perm or list(reversed(range(x.ndim)))
    return x.permute(order) if isinstance(x, Tensor) else x.transpose(order)


def _concat(*parts: Any, axis: int) -> Any:
    same = alike(*parts)
    return torch.cat(same, axis) if isinstance(same[0], Tensor) else np.concatenate(same, axis)


def gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    is_fixed_number = not isinstance(indices, Tensor) and np.ndim(indices) == 0
    x, indices = (x, int(indices)) if is_fixed_number else alike(x, indices)
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    for place, axis in enumerate(range(len(starts)) if axes is None else ints(axes)):
        # A start before the axis is its first place, also when stepping backwards.
        start = max(int(starts[place]), -x.shape[axis])
        part = slice(start, int(ends[place]), 1 if steps is None else int(steps[place]))
        kept = range(x.shape[axis])[part]
        if kept.step < 0:
            x = gather(x, np.array(kept, np.int64), axis=axis)
        else:
            x = x[(slice(None),) * (axis % x.ndim) + (slice(kept.start, kept.stop, kept.step),)]
    return x


def _split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int) -> tuple[Tensor, ...]:
    return tuple(x.chunk(num_outputs, axis) if split is None else x.split(ints(split), axis))


def _expand(x: Any, shape: Any) -> Any:
    sides = np.broadcast_shapes(tuple(x.shape), ints(shape))
    return x.expand(sides) if isinstance(x, Tensor) else np.broadcast_to(x, sides)


def _tile(x: Any, repeats: Any) -> Any:
    return x.repeat(ints(repeats)) if isinstance(x, Tensor) else np.tile(x, ints(repeats))


def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    x = functional.pixel_unshuffle(x, blocksize)
    return x if mode == "CRD" else x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2)


def _pad(
    x: Tensor,
    pads: Any,
    value: Any = None,
    axes: Any = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor:
    chosen = range(x.ndim) if axes is None else ints(axes)
    widths = [(0, 0)] * x.ndim
    for place, axis in enumerate(chosen):
        widths[axis] = (int(pads[place]), int(pads[place + len(chosen)]))
    if mode == "constant":
        order = [width for pair in reversed(widths) for width in pair]
        padded = functional.pad(x, order)
        if value is None:
            return padded
        inside = functional.pad(torch.ones(x.shape, dtype=torch.bool, device=x.device), order)
        return torch.where(inside, padded, torch.as_tensor(value).to(x))
    for axis, pair in enumerate(widths):
        if any(pair):  # a negative width crops, before the other side is padded
            kept = np.arange(max(-pair[0], 0), x.shape[axis] + min(pair[1], 0))
            x = gather(x, np.pad(kept, np.maximum(pair, 0), mode), axis=axis)
    return x


MOVES: dict[str, Callable[..., Any]] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": gather,
    "Identity": lambda x: x,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
