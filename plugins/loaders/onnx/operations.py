"""ONNX's operators in torch. Each takes the node's inputs, and its attributes by their names.

An operator's signature says what it implements: `node_dispatch.py` refuses any other attribute,
and any value outside a `Literal`. Where an attribute became an input in a later opset, one
parameter serves both.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from . import conv_and_pool, quantisation
from .resizing import resize
from .shape_operations import MOVES
from .values import Untranslatable, alike, as_tensor, cast, ints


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
        x: Tensor, axes: Any = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = [] if axes is None else ints(axes)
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


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


def _dropout(x: Tensor, _ratio: Any = None, training_mode: Any = False) -> Tensor:
    if training_mode:
        raise Untranslatable("Dropout in train mode is not supported")
    return x


def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return functional.gelu(x, approximate=approximate)


def _top_k(
    x: Any, k: Any, *, axis: int = -1, largest: int = 1, sorted: Literal[1] = 1
) -> tuple[Tensor, Tensor]:
    """Of equal values the earlier comes first, which torch's topk does not promise."""
    x, count = as_tensor(x), ints(k)[0]
    order = x.detach().argsort(dim=axis, descending=bool(largest), stable=True)
    return x.topk(count, axis, bool(largest), bool(sorted)).values, order.narrow(axis, 0, count)


_UNARY = "Abs Ceil Cos Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid Sign Sin Sqrt Tanh"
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
}

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _UNARY.split()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **MOVES,
    "AveragePool": conv_and_pool.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": cast,
    "Clip": _clip,
    "ConstantOfShape": _filled,
    "Conv": conv_and_pool.convolution,
    "DequantizeLinear": quantisation.dequantise,
    "Dropout": _dropout,
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": _plain(functional.hardswish),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "LogSoftmax": _softmax("log_softmax"),
    "LpNormalization": _lp_norm,
    "MaxPool": conv_and_pool.max_pool,
    "Mod": _modulo,
    "Not": lambda x: ~x,
    "PRelu": lambda x, slope: x.relu() - slope * (-x).relu(),
    "Pow": _power,
    "QuantizeLinear": quantisation.quantise,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Resize": resize,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Softmax": _softmax("softmax"),
    "Softplus": _plain(functional.softplus),
    "TopK": _top_k,
    "Where": _where,
}
