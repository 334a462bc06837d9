"""ONNX's Resize in torch: along each axis, a product with a matrix of weights."""

from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .values import Untranslatable, ints

Coordinates = Literal["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_TIE = 1e-6
"""onnxruntime takes a place this near to the middle for a tie."""


def resize(
    x: Tensor,
    _roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    """The region of interest counts only in a coordinate mode that is refused."""
    if antialias and coordinate_transformation_mode == "align_corners":
        raise Untranslatable("Resize with antialias and align_corners is not supported")
    for place, axis in enumerate(axes or range(x.ndim)):
        side = x.shape[axis]
        if sizes is not None and len(sizes):
            size = ints(sizes)[place]
            scale = np.float32(size) / np.float32(side)
        else:
            scale = np.float32(scales.tolist()[place])
            size = int(scale * np.float32(side))
            if coordinate_transformation_mode == "align_corners" and size != scale * side:
                raise Untranslatable("Resize with align_corners to a broken size is not supported")
        if scale == 1:
            continue
        if size == side:  # onnxruntime then copies, if no other axis changes
            raise Untranslatable("Resize by a scale that keeps the size is not supported")
        places = _places(side, size, scale, coordinate_transformation_mode)
        if mode == "nearest":
            nearest = _rounded(places, nearest_mode).clip(0, side - 1).astype(np.int64)
            x = x.index_select(axis, torch.tensor(nearest, device=x.device))
        else:
            width = max(float(1 / scale), 1) if antialias else 1.0
            cubic = cubic_coeff_a if mode == "cubic" else None
            weights = _weights(tuple(places.tolist()), side, width, cubic, bool(exclude_outside))
            x = (x.movedim(axis, -1) @ torch.tensor(weights).to(x)).movedim(-1, axis)
    return x


def _places(side: int, size: int, scale: np.float32, mode: Coordinates) -> np.ndarray:
    """The source coordinate of each new value. In float32, since that decides ties."""
    new = np.arange(size, dtype=np.float32)
    if mode == "asymmetric":
        return new / scale
    if size == 1 and mode != "half_pixel":
        return new
    if mode == "align_corners":
        return new * (side - 1) / (size - 1)
    return (new + 0.5) / scale - 0.5


def _rounded(places: np.ndarray, mode: Rounding) -> np.ndarray:
    if mode == "round_prefer_floor":
        return np.ceil(places.astype(float) - 0.5 - _TIE)
    if mode == "round_prefer_ceil":
        return np.floor(places.astype(float) + 0.5 + _TIE)
    return np.floor(places) if mode == "floor" else np.ceil(places)


@lru_cache(maxsize=64)
def _weights(
    places: tuple[float, ...], side: int, width: float, a: float | None, exclude_outside: bool
) -> np.ndarray:
    """[side, new size]: a triangle, or with `a` the cubic kernel of Keys (1981, eq. 4)."""
    reach = int(2 * width) + 2
    old = np.arange(-reach, side + reach)
    gap = np.abs(old[:, None] - np.array(places)) / width
    if a is None:
        kernel = np.maximum(1 - gap, 0)
    else:
        near, far = np.polyval([a + 2, -a - 3, 0, 1], gap), a * np.polyval([1, -5, 8, -4], gap)
        kernel = np.select([gap <= 1, gap < 2], [near, far])
    if exclude_outside:
        kernel[(old < 0) | (old >= side)] = 0
    weights = np.zeros((side, len(places)))
    np.add.at(weights, old.clip(0, side - 1), kernel)
    return (weights / weights.sum(0)).astype(np.float32)
