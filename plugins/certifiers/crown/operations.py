"""The operations of torch that can be bounded, each in terms of linear maps and ReLUs.

A rule takes the builder and the operation's arguments, all of them, in the order of its schema.
It returns None for a use that is not piecewise linear, such as a product of two variables.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from . import pooling
from .layer_builder import Affine, Builder, Operand
from .linear_maps import Convolution, Matrix

_MOVES = """
    _unsafe_view alias cat chunk clone concat constant_pad_nd contiguous copy detach expand
    expand_as flatten flip index index_select masked_fill movedim narrow pad permute pixel_shuffle
    pixel_unshuffle repeat reshape reshape_as roll select select_scatter slice slice_scatter split
    split_with_sizes squeeze stack t transpose unbind unflatten unsqueeze view view_as where
"""
MOVES = frozenset(_MOVES.split())
"""Each of their results is a constant, or a copy of one of their arguments' values."""

SHAPE_ONLY = frozenset(
    {"full_like", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like"}
)


def _constant(*values: Any) -> bool:
    return not any(isinstance(value, Affine) for value in values)


def _linear(build: Builder, x: Affine, weight: Tensor, bias: Any = None) -> Affine | None:
    if not _constant(weight) or weight.ndim > 2:
        return None
    matrix = Matrix(weight=torch.atleast_2d(weight), before=math.prod(x.shape[:-1]))
    product = build.mapped(x, matrix, (*x.shape[:-1], *weight.shape[:-1]))
    return product if bias is None else build.sum(product, bias)


def _product(build: Builder, x: Affine, right: Tensor, bias: Any = None) -> Affine | None:
    fits = _constant(right) and not _constant(x) and right.ndim <= 2
    return _linear(build, x, right.t(), bias) if fits else None


def _convolution(
    build: Builder,
    x: Affine,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    groups: int,
) -> Affine | None:
    if not _constant(weight, bias) or len(x.shape) != weight.ndim:
        return None
    axes = weight.ndim - 2
    stride, dilation = pooling.for_each(stride, axes), pooling.for_each(dilation, axes)
    if padding == "same":
        spans = [step * (side - 1) for step, side in zip(dilation, weight.shape[2:], strict=True)]
        ends = [end for span in reversed(spans) for end in (span // 2, span - span // 2)]
        x = build.rearranged(lambda t: torch.constant_pad_nd(t, ends), x)
    padding = pooling.for_each([0] if isinstance(padding, str) else padding, axes)
    empty = weight.new_empty(0, *x.shape[1:])
    made = torch.convolution(empty, weight, None, stride, padding, dilation, False, [0], groups)
    shape = (x.shape[0], *made.shape[1:])
    convolution = Convolution(
        weight=weight,
        source=x.shape,
        target=shape,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )
    result = build.mapped(x, convolution, shape)
    return result if bias is None else build.sum(result, bias.reshape(-1, *[1] * axes))


def _batch_norm(
    build: Builder,
    x: Affine,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _momentum: float,
    eps: float,
) -> tuple[Affine] | None:
    if not _constant(weight, bias, mean, variance):
        return None
    factor = (1 if weight is None else weight) / (variance + eps).sqrt()
    shape = (-1, *[1] * (len(x.shape) - 2))
    # The factor takes a sum, a root, an inverse and a product.
    x = build.scaled(build.sum(x, -mean.reshape(shape)), factor.reshape(shape)).rounded(4)
    return (x if bias is None else build.sum(x, bias.reshape(shape)),)


def _plain_batch_norm(build: Builder, x: Affine, *options: Any) -> Affine | None:
    *statistics, training, momentum, eps, _cudnn = options
    made = None if training else _batch_norm(build, x, *(*statistics, momentum, eps))
    return None if made is None else made[0]


def _multiply(build: Builder, first: Any, second: Any) -> Affine | None:
    variable, factor = (second, first) if _constant(first) else (first, second)
    return build.scaled(variable, factor) if _constant(factor) else None


def _divide(build: Builder, x: Affine, divisor: Any, rounding: str | None = None) -> Affine | None:
    return build.scaled(x, 1 / divisor) if _constant(divisor) and rounding is None else None


def _clamp(build: Builder, x: Any, low: Operand | None, high: Operand | None = None) -> Any:
    if _constant(x):
        return None
    x = x if low is None else build.larger(x, low)
    return x if high is None else build.larger(x, high, -1)


def _prelu(build: Builder, x: Affine, weight: Tensor) -> Affine | None:
    """One slope, or one for each channel."""
    if _constant(x) or not _constant(weight):
        return None
    return build.bent(x, weight.reshape(-1, *[1] * (len(x.shape) - 2)))


def _same(_build: Builder, x: Any, *_: Any) -> Affine | None:
    """A cast from float64 to float32 rounds."""
    return None if _constant(x) else x.rounded(1)


def _dropout(_build: Builder, x: Affine, _rate: float, training: bool) -> Affine | None:
    return None if training else x


def _total(build: Builder, x: Affine, *options: Any, mean: bool) -> Affine | None:
    axes, keep = options[:2] if len(options) == 3 else (None, False)
    axes = {axis % len(x.shape) for axis in axes or range(len(x.shape))}
    if len(axes) > 1:  # the model adds in one sum what is taken axis by axis here
        x = x.rounded(math.prod(x.shape[axis] for axis in axes))
    for axis in axes:
        weight = torch.ones(1, x.shape[axis], dtype=torch.float64)
        x = pooling.along(build, x, axis, weight / x.shape[axis] if mean else weight)
    shape = tuple(side for axis, side in enumerate(x.shape) if keep or axis not in axes)
    return replace(x, shape=shape)


def _extreme(build: Builder, x: Affine, *options: Any, sign: int) -> Any:
    """max and min: of all values, of two tensors, or along an axis and then without indices."""
    if len(options) == 1:
        return build.larger(x, options[0], sign)
    if not options:
        return pooling.extreme(build, x, [], False, sign)
    return (pooling.extreme(build, x, [options[0]], options[1], sign),)


RULES: dict[str, Callable[..., Any]] = {
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_to_copy": _same,
    "abs": lambda build, x: build.bent(x, -1.0),
    "add": Builder.sum,
    "addmm": lambda build, bias, x, right, beta, alpha: (
        _product(build, x, right, bias) if beta == alpha == 1 else None
    ),
    "amax": lambda build, x, axes, keep: pooling.extreme(build, x, axes, keep, 1),
    "amin": lambda build, x, axes, keep: pooling.extreme(build, x, axes, keep, -1),
    "batch_norm": _plain_batch_norm,
    "clamp": _clamp,
    "clamp_max": lambda build, x, high: _clamp(build, x, None, high),
    "clamp_min": _clamp,
    "clip": _clamp,
    "conv1d": _convolution,
    "conv2d": _convolution,
    "div": _divide,
    "dropout": _dropout,
    "feature_dropout": _dropout,
    "hardtanh": _clamp,
    "leaky_relu": Builder.bent,
    "linear": _linear,
    "matmul": _product,
    "max": lambda *arguments: _extreme(*arguments, sign=1),
    "maximum": Builder.larger,
    "mean": lambda *arguments: _total(*arguments, mean=True),
    "min": lambda *arguments: _extreme(*arguments, sign=-1),
    "minimum": lambda build, first, second: build.larger(first, second, -1),
    "mm": _product,
    "mul": _multiply,
    # No finite value is changed, and nothing is certified where a value may not be finite.
    "nan_to_num": _same,
    "neg": lambda build, x: build.scaled(x, -1.0),
    "prelu": _prelu,
    "relu": lambda build, x: build.bent(x, 0.0),
    "relu6": lambda build, x: _clamp(build, x, 0.0, 6.0),
    "rsub": lambda build, first, second, factor: build.sum(second, first, -factor),
    "sub": lambda build, first, second, factor: build.sum(first, second, -factor),
    "sum": lambda *arguments: _total(*arguments, mean=False),
    "to": _same,
    "type_as": _same,
    **pooling.RULES,
}
