"""ONNX's operators in torch. Each takes the node's inputs, and its attributes by their names.

An operator's signature says what it implements: `node_dispatch.py` refuses any other attribute,
and any value outside a `Literal`. Where an attribute became an input in a later opset, one
parameter serves both.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from . import control_flow, conv_and_pool, quantisation, recurrent
from .indexing import INDEXING
from .random_values import RANDOM
from .resizing import resize
from .shape_operations import MOVES
from .values import REALS, Untranslatable, alike, as_tensor, cast, ints


def _plain(function: Callable[[Tensor], Tensor]) -> Callable[[Any], Tensor]:
    return lambda x: function(as_tensor(x))


def _binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(function, alike(*values))


def _divide(a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor):
        return (a - np.fmod(a, b)) // b
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _modulo(a: Any, b: Any, *, fmod: int = 0) -> Any:
    a, b = alike(a, b)
    if not fmod:
        return a % b
    return a.fmod(b) if isinstance(a, Tensor) else np.fmod(a, b)


def _power(a: Any, b: Any) -> Any:
    """Of the base's type."""
    a, b = alike(a, b)
    return (a**b).to(a.dtype) if isinstance(a, Tensor) else (a**b).astype(a.dtype)


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Any = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.t() if transA else a, b if transB else b.t()
    if alpha == beta == 1 and (c is None or c.shape == b.shape[:1]):
        return functional.linear(a, b, c)
    return alpha * functional.linear(a, b) + (0 if c is None else beta * c)


def _filled(shape: Any, *, value: Any = None) -> Any:
    if value is not None and value.dtype.kind in "iub":
        return np.full(ints(shape), value.item(), value.dtype)
    return torch.full(ints(shape), 0.0 if value is None else value.item())


def _where(condition: Any, a: Any, b: Any) -> Any:
    same = alike(condition, a, b)
    return torch.where(*same) if isinstance(same[0], Tensor) else np.where(*same)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(
        x: Any, axes: Any = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        x, chosen = as_tensor(x), [] if axes is None else ints(axes)
        if not chosen and noop_with_empty_axes:
            return function(x[None], dim=[0])
        return function(x, dim=chosen or list(range(x.ndim)), keepdim=bool(keepdims))

    return reduced


def _softmax(name: str) -> Callable[..., Tensor]:
    def softmax(x: Tensor, *, axis: int = -1, flatten: bool = False) -> Tensor:
        if flatten:
            return getattr(x.flatten(axis), name)(-1).reshape(x.shape)
        return getattr(x, name)(axis)

    return softmax


def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return functional.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def _lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    length = torch.linalg.vector_norm(x, p, axis, keepdim=True)
    return x / length.where(length != 0, 1)


def _clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    x = as_tensor(x)
    min, max = (end.item() if isinstance(end, np.ndarray) else end for end in (min, max))
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


def _dropout(x: Tensor, _ratio: Any = None, training_mode: Any = False) -> Tensor:
    if training_mode:
        raise Untranslatable("Dropout in train mode is not supported")
    return x


def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return functional.gelu(x, approximate=approximate)


def _local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Tensor:
    # torch's own puts a window of even size one channel earlier.
    widths = [0, 0] * (x.ndim - 2) + [(size - 1) // 2, size // 2]
    squares = functional.pad(x.square(), widths)
    total = reduce(operator.add, (squares[:, at : at + x.shape[1]] for at in range(size)))
    return x / (bias + alpha / size * total) ** beta


def _cumulative_sum(x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    x, along = as_tensor(x), ints(axis)[0]
    x = x.flip(along) if reverse else x
    if exclusive:
        shifted = torch.cat([torch.zeros_like(x.narrow(along, 0, 1)), x], along)
        x = shifted.narrow(along, 0, x.shape[along])
    return x.cumsum(along).flip(along) if reverse else x.cumsum(along)


def _product(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in dim), reverse=True):
        x = x.prod(axis, keepdim)
    return x


def _shrink(x: Tensor, *, bias: float = 0, lambd: float = 0.5) -> Tensor:
    return torch.where(x < -lambd, x + bias, torch.where(x > lambd, x - bias, 0))


def _selu(x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return gamma * functional.elu(x, alpha)


def _is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return x.isneginf() & bool(detect_negative) | x.isposinf() & bool(detect_positive)


def _cast_like(x: Any, like: Any) -> Any:
    like = as_tensor(like)
    return cast(x, to=REALS[0]) if like.is_floating_point() else as_tensor(x).to(like.dtype)


_UNARY = """Abs Ceil Cos Erf Exp Floor IsNaN Log Neg Reciprocal Relu Round Sigmoid Sign Sin Sqrt
Tanh"""
_BINARY = {
    "Add": operator.add,
    "And": operator.and_,
    "Div": _divide,
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "MatMul": operator.matmul,
    "Max": lambda a, b: torch.maximum(a, b) if isinstance(a, Tensor) else np.maximum(a, b),
    "Min": lambda a, b: torch.minimum(a, b) if isinstance(a, Tensor) else np.minimum(a, b),
    "Mul": operator.mul,
    "Or": operator.or_,
    "Sub": operator.sub,
    "Sum": operator.add,
    "Xor": operator.xor,
}

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _UNARY.split()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **INDEXING,
    **MOVES,
    **RANDOM,
    "AveragePool": conv_and_pool.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": cast,
    "CastLike": _cast_like,
    "Celu": lambda x, alpha=1.0: functional.celu(x, alpha),
    "Clip": _clip,
    "ConstantOfShape": _filled,
    "Conv": conv_and_pool.convolution,
    "ConvInteger": quantisation.integer_convolution,
    "ConvTranspose": conv_and_pool.transposed_convolution,
    "CumSum": _cumulative_sum,
    "DequantizeLinear": quantisation.dequantise,
    "Dropout": _dropout,
    "DynamicQuantizeLinear": quantisation.quantise_dynamically,
    "Einsum": lambda *values, equation: torch.einsum(equation, *alike(*map(as_tensor, values))),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "GRU": recurrent.gru,
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": _plain(functional.hardswish),
    "If": control_flow.branch,
    "InstanceNormalization": _instance_norm,
    "IsInf": _is_infinite,
    "LRN": _local_response_norm,
    "LSTM": recurrent.lstm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "LogSoftmax": _softmax("log_softmax"),
    "Loop": control_flow.loop,
    "LpNormalization": _lp_norm,
    "MatMulInteger": quantisation.integer_product,
    "MaxPool": conv_and_pool.max_pool,
    "Mean": lambda *values: reduce(operator.add, values) / len(values),
    "Mish": _plain(functional.mish),
    "Mod": _modulo,
    "Not": lambda x: ~x,
    "PRelu": lambda x, slope: x.relu() - slope * (-x).relu(),
    "Pow": _power,
    "QuantizeLinear": quantisation.quantise,
    "RNN": recurrent.rnn,
    "ReduceL1": _reduction(lambda x, dim, keepdim=False: x.abs().sum(dim, keepdim)),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, dim, keepdim=False: x.square().sum(dim, keepdim)),
    "Resize": resize,
    "Selu": _selu,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Shrink": _shrink,
    "Size": lambda x: np.array(math.prod(x.shape), np.int64),
    "Softmax": _softmax("softmax"),
    "Softplus": _plain(functional.softplus),
    "Softsign": _plain(functional.softsign),
    "ThresholdedRelu": lambda x, alpha=1.0: torch.where(x > alpha, x, 0),
    "Where": _where,
}
