"""ONNX's static quantisation in torch. The whole numbers are kept as real ones."""

from typing import Any

import numpy as np
from torch import Tensor

from .values import as_tensor


def _along(values: Any, axis: int, x: Tensor) -> Tensor:
    """One number, or one for each channel."""
    values = as_tensor(values).to(x)
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if values.numel() > 1 else values


def quantise(x: Tensor, scale: Tensor, zero: Any = None, *, axis: int = 1) -> Tensor:
    zero = np.zeros((), np.uint8) if zero is None else zero
    levels = (x / _along(scale, axis, x)).round() + _along(zero, axis, x)
    return levels.clamp(np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)


def dequantise(x: Any, scale: Tensor, zero: Any = 0, *, axis: int = 1) -> Tensor:
    x = as_tensor(x).to(scale)
    return (x - _along(zero, axis, x)) * _along(scale, axis, x)
