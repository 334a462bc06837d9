"""ONNX's convolution and pooling in torch."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from .values import Untranslatable

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


@dataclass(frozen=True)
class _Window:
    """Each field has a number for each spatial axis."""

    strides: list[int]
    dilations: list[int]
    starts: list[int]
    ends: list[int]
    overhang: list[int]
    """How far the last window reaches beyond the padding, under `ceil_mode`."""

    def padded(self, x: Tensor, value: float, beyond: float) -> Tensor:
        x = _padded(x, self.starts, self.ends, value)
        return _padded(x, [0] * len(self.starts), self.overhang, beyond)


def _padded(x: Tensor, starts: list[int], ends: list[int], value: float) -> Tensor:
    order = [width for pair in zip(starts[::-1], ends[::-1], strict=True) for width in pair]
    return functional.pad(x, order, value=value) if any(order) else x


def _window(
    x: Tensor, kernel: Any, strides: Any, dilations: Any, pads: Any, auto: AutoPad, ceil: int = 0
) -> _Window:
    axes = len(kernel)
    strides, dilations, pads = strides or [1] * axes, dilations or [1] * axes, pads or [0, 0] * axes
    window = _Window(strides, dilations, [], [], [])
    for axis, side in enumerate(x.shape[2:]):
        stride, span = strides[axis], (kernel[axis] - 1) * dilations[axis] + 1
        start, end = (pads[axis], pads[axis + axes]) if auto == "NOTSET" else (0, 0)
        if auto.startswith("SAME"):
            total = (math.ceil(side / stride) - 1) * stride + span - side
            # With more left over, or with dilations, onnxruntime departs from the standard.
            if dilations[axis] > 1 or total < -1:
                raise Untranslatable(f"auto_pad={auto} with gaps is not supported")
            total = max(total, 0)
            start = total // 2 if auto == "SAME_UPPER" else total - total // 2
            end = total - start
        room = start + side + end - span
        last = math.ceil(room / stride) * stride
        window.starts.append(start)
        window.ends.append(end)
        # A window that would start in the padding at the end is left out.
        window.overhang.append(last - room if ceil and last < start + side else 0)
    return window


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    kernel = weight.shape[2:]
    window = _window(x, kernel, strides, dilations, pads, auto_pad)
    convolve = getattr(functional, f"conv{len(kernel)}d")
    if window.starts == window.ends:
        return convolve(x, weight, bias, window.strides, window.starts, window.dilations, group)
    return convolve(
        window.padded(x, 0, 0), weight, bias, window.strides, 0, window.dilations, group
    )


def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    axes = x.ndim - 2
    strides, extra = strides or [1] * axes, output_padding or [0] * axes
    convolve = getattr(functional, f"conv_transpose{axes}d")
    whole = convolve(x, weight, None, strides, 0, 0, group, dilations or 1)
    starts, ends = (pads[:axes], pads[axes:]) if pads else ([0] * axes, [0] * axes)
    if output_shape or auto_pad.startswith("SAME"):
        sides = output_shape or [s * stride for s, stride in zip(x.shape[2:], strides, strict=True)]
        for axis, side in enumerate(sides[-axes:]):
            total = whole.shape[2 + axis] + extra[axis] - side
            if total < 0:  # onnxruntime then departs from the standard
                raise Untranslatable("a ConvTranspose that pads its output is not supported")
            starts[axis] = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            ends[axis] = total - starts[axis]
    # Here, pads are cut off the output.
    growth = [more - end for more, end in zip(extra, ends, strict=True)]
    y = _padded(whole, [-start for start in starts], growth, 0)
    return y if bias is None else y + bias.view(-1, *[1] * axes)


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    pool = getattr(functional, f"max_pool{len(kernel_shape)}d")
    narrow = all(pad <= width // 2 for pad, width in zip(window.starts, kernel_shape, strict=True))
    if narrow and window.starts == window.ends:
        ceil = any(window.overhang)
        return pool(x, kernel_shape, window.strides, window.starts, window.dilations, ceil)
    padded = window.padded(x, -math.inf, -math.inf)
    return pool(padded, kernel_shape, window.strides, 0, window.dilations)


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    axes = len(kernel_shape)
    if count_include_pad and any(window.overhang) and max(window.dilations) > 1:
        # The standard's own tests and onnxruntime divide by different counts.
        raise Untranslatable("AveragePool with dilations and ceil_mode is not supported")
    if max(window.dilations) == 1 and not any(window.starts + window.ends + window.overhang):
        return getattr(functional, f"avg_pool{axes}d")(x, kernel_shape, window.strides)

    def sums(values: Tensor, padding: float) -> Tensor:
        channels = values.shape[1]
        ones = torch.ones(channels, 1, *kernel_shape, dtype=x.dtype, device=x.device)
        return getattr(functional, f"conv{axes}d")(
            window.padded(values, padding, 0),
            ones,
            None,
            window.strides,
            0,
            window.dilations,
            channels,
        )

    counted = torch.ones(1, 1, *x.shape[2:], dtype=x.dtype, device=x.device)
    return sums(x, 0) / sums(counted, count_include_pad)
