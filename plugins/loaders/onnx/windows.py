"""ONNX's convolution, pooling and padding in torch."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _pads(x: Tensor, kernel: Any, strides: Any, dilations: Any, pads: Any, auto: str) -> list[int]:
    """In ONNX's order: each axis's start, and then each axis's end."""
    if not auto.startswith("SAME"):
        return list(pads or [0] * 2 * len(kernel))
    totals = [
        max(0, (math.ceil(side / stride) - 1) * stride + (width - 1) * gap + 1 - side)
        for side, width, stride, gap in zip(x.shape[2:], kernel, strides, dilations, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if auto == "SAME_UPPER" else more + less


def _torch_order(pads: list[int]) -> list[int]:
    axes = len(pads) // 2
    return [pads[axis + end] for axis in reversed(range(axes)) for end in (0, axes)]


def _padded(x: Tensor, pads: list[int], value: float, widest: Any) -> tuple[Tensor, list[int]]:
    """`x`, and the padding left for torch's own argument, which is the same at both ends."""
    starts = pads[: len(pads) // 2]
    if pads == starts * 2 and all(pad <= most for pad, most in zip(starts, widest, strict=True)):
        return x, starts
    return functional.pad(x, _torch_order(pads), value=value), [0] * len(starts)


def convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, auto_pad: str = "",
    dilations: Any = None, group: int = 1, kernel_shape: Any = None, pads: Any = None,
    strides: Any = None,
) -> Tensor:  # fmt: skip
    kernel = weight.shape[2:]
    strides, dilations = strides or [1] * len(kernel), dilations or [1] * len(kernel)
    pads = _pads(x, kernel, strides, dilations, pads, auto_pad)
    x, padding = _padded(x, pads, 0, [math.inf] * len(kernel))
    convolve = getattr(functional, f"conv{len(kernel)}d")
    return convolve(x, weight, bias, strides, padding, dilations, group)


def max_pool(
    x: Tensor, *, kernel_shape: Any, auto_pad: str = "", ceil_mode: int = 0, dilations: Any = None,
    pads: Any = None, storage_order: int = 0, strides: Any = None,
) -> Tensor:  # fmt: skip
    ones = [1] * len(kernel_shape)
    pads = _pads(x, kernel_shape, strides or ones, dilations or ones, pads, auto_pad)
    x, padding = _padded(x, pads, -math.inf, [width // 2 for width in kernel_shape])
    pool = getattr(functional, f"max_pool{len(ones)}d")
    return pool(x, kernel_shape, strides or ones, padding, dilations or ones, bool(ceil_mode))


def average_pool(
    x: Tensor, *, kernel_shape: Any, auto_pad: str = "", ceil_mode: int = 0, dilations: Any = None,
    count_include_pad: int = 0, pads: Any = None, strides: Any = None,
) -> Tensor:  # fmt: skip
    ones = [1] * len(kernel_shape)
    pads = _pads(x, kernel_shape, strides or ones, ones, pads, auto_pad)
    pool = getattr(functional, f"avg_pool{len(ones)}d")

    def mean(values: Tensor) -> Tensor:
        values, padding = _padded(values, pads, 0, [width // 2 for width in kernel_shape])
        return pool(values, kernel_shape, strides or ones, padding, bool(ceil_mode), True)

    if count_include_pad or not any(pads):
        return mean(x)
    return mean(x) / mean(torch.ones_like(x[:1, :1]))


def pad(
    x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    every, chosen = [0] * 2 * x.ndim, range(x.ndim) if axes is None else axes
    for place, axis in enumerate(chosen):
        for end in (0, 1):
            every[axis % x.ndim + end * x.ndim] = int(pads[place + end * len(chosen)])
    if mode != "constant":
        mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
        return functional.pad(x, _torch_order(every)[:-4], mode)
    padded = functional.pad(x, _torch_order(every))
    if value is None:
        return padded
    return padded + (1 - functional.pad(torch.ones_like(x), _torch_order(every))) * value


def resize(
    x: Tensor, _roi: Any = None, scales: Any = None, sizes: Any = None, *, mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel", antialias: int = 0, **_: Any,
) -> Tensor:  # fmt: skip
    """As torch exports it. Other conventions fail the host's comparison."""
    if sizes is None:
        sizes = [int(side * scale) for side, scale in zip(x.shape, scales.tolist(), strict=True)]
    size = [int(side) for side in sizes[2:]]
    if mode == "nearest":
        return functional.interpolate(x, size)
    corners = coordinate_transformation_mode == "align_corners"
    mode = "bi" * (x.ndim == 4) + mode
    return functional.interpolate(x, size, None, mode, corners, antialias=bool(antialias))
