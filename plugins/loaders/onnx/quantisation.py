"""ONNX's quantisation in torch. The whole numbers are kept as real ones."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .conv_and_pool import AutoPad, convolution
from .recurrent import Direction, lstm
from .values import as_tensor

DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM")
"""These take their scale from the whole batch. Their translations leave the rounding out."""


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


def quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The levels, scale and zero point of `x` unrounded, so that no sample's depend on another."""
    return x, x.new_ones(()), x.new_zeros(())


def _centred(x: Any, zero: Any, axis: int, device: torch.device) -> Tensor:
    x = as_tensor(x).to(device, torch.float32)
    if zero is None:
        return x
    return x - (_along(zero, axis, x) if zero.ndim < 2 else as_tensor(zero).to(x))


def integer_product(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    device = as_tensor(b if isinstance(b, Tensor) else a).device
    return _centred(a, a_zero, -2, device) @ _centred(b, b_zero, -1, device)


def integer_convolution(
    x: Any,
    weight: Any,
    x_zero: Any = None,
    weight_zero: Any = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    device = as_tensor(x).device
    x, weight = _centred(x, x_zero, 1, device), _centred(weight, weight_zero, 0, device)
    return convolution(
        x, weight, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )


def quantised_lstm(
    x: Tensor,
    weight: Any,
    recurrence: Any,
    bias: Tensor | None,
    lengths: Any,
    hidden: Tensor | None,
    memory: Tensor | None,
    peepholes: Tensor | None,
    weight_scale: Tensor,
    weight_zero: Any,
    recurrence_scale: Tensor,
    recurrence_zero: Any,
    *,
    activations: Any = None,
    direction: Direction = "forward",
) -> tuple[Tensor, ...]:
    """onnxruntime's DynamicQuantizeLSTM. Its matrices are [directions, inputs, gates]."""

    def real(levels: Any, scale: Tensor, zero: Any) -> Tensor:
        shape = (len(levels), 1, -1)
        centred = as_tensor(levels).to(x) - as_tensor(zero).to(x).reshape(shape)
        return (centred * scale.reshape(shape)).mT

    weight = real(weight, weight_scale, weight_zero)
    recurrence = real(recurrence, recurrence_scale, recurrence_zero)
    others = (bias, lengths, hidden, memory, peepholes)
    return lstm(x, weight, recurrence, *others, activations=activations, direction=direction)
