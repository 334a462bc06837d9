"""ONNX's operators in torch. Each takes the node's inputs, and its attributes by their names.

Where an attribute became an input in a later opset, one parameter serves both.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from . import quantisation, windows

_BOOL, _REAL = 9, (1, 10, 11, 16)  # ONNX's numbers for types


def _ints(values: Any) -> list[int]:
    return [int(value) for value in np.ravel(values)]


def _alike(*values: Any) -> list[Any]:
    """All of them tensors, if one is."""
    tensor = next((value for value in values if isinstance(value, Tensor)), None)
    if tensor is None:
        return list(values)
    return [v if isinstance(v, Tensor) else torch.tensor(v, device=tensor.device) for v in values]


def _plain(function: Callable[[Tensor], Tensor]) -> Callable[[Any], Tensor]:
    return lambda x: function(x if isinstance(x, Tensor) else torch.tensor(x))


def _binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(function, _alike(*values))


def _divide(a: Any, b: Any) -> Any:
    return a / b if isinstance(a, Tensor) else np.trunc(a / b).astype(np.int64)


def _gemm(
    a: Tensor, b: Tensor, c: Any = None, *, alpha: float = 1, beta: float = 1,
    transA: int = 0, transB: int = 0,
) -> Tensor:  # fmt: skip
    a, b = a.t() if transA else a, b if transB else b.t()
    if alpha == beta == 1 and (c is None or c.shape == b.shape[:1]):
        return functional.linear(a, b, c)
    return alpha * functional.linear(a, b) + (0 if c is None else beta * c)


def _reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    sides = _ints(shape)
    return x.reshape([s or (0 if allowzero else x.shape[axis]) for axis, s in enumerate(sides)])


def reshape_any_batch(x: Any, shape: Any, batch: int | None) -> list[int]:
    """`shape`, with a first side that follows the batch."""
    sides = _ints(shape)
    if not isinstance(x, Tensor) or len(sides) < 2 or sides[0] != batch:
        return sides
    return [x.shape[0] if -1 in sides else -1, *sides[1:]]


def _squeeze(x: Any, axes: Any = None) -> Any:
    return x.squeeze() if axes is None else x.squeeze(tuple(_ints(axes)))


def _unsqueeze(x: Any, axes: Any) -> Any:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), _ints(axes)).shape)


def _concat(*parts: Any, axis: int) -> Any:
    alike = _alike(*parts)
    return torch.cat(alike, axis) if isinstance(alike[0], Tensor) else np.concatenate(alike, axis)


def _gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    x, indices = _alike(x, indices) if np.ndim(indices) else (x, int(indices))
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    for place, axis in enumerate(range(len(starts)) if axes is None else _ints(axes)):
        part = slice(int(starts[place]), int(ends[place]), 1 if steps is None else steps[place])
        kept = range(x.shape[axis])[part]
        if kept.step < 0:
            x = _gather(x, np.array(kept), axis=axis)
        else:
            x = x[(slice(None),) * (axis % x.ndim) + (slice(kept.start, kept.stop, kept.step),)]
    return x


def _split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int) -> tuple[Tensor, ...]:
    return tuple(x.chunk(num_outputs, axis) if split is None else x.split(_ints(split), axis))


def _expand(x: Any, shape: Any) -> Any:
    sides = np.broadcast_shapes(tuple(x.shape), _ints(shape))
    return x.expand(sides) if isinstance(x, Tensor) else np.broadcast_to(x, sides)


def _filled(shape: Any, *, value: Any = None) -> Any:
    if value is not None and value.dtype.kind != "f":
        return np.full(_ints(shape), value.item())
    return torch.full(_ints(shape), 0.0 if value is None else value.item())


def _cast(x: Any, *, to: int, saturate: int = 1) -> Any:
    if not isinstance(x, Tensor):
        return torch.tensor(x).float() if to in _REAL else x.astype(bool if to == _BOOL else int)
    if to in _REAL:
        return x if x.is_floating_point() else x.float()
    return x.bool() if to == _BOOL else x.long()


def _where(condition: Any, a: Any, b: Any) -> Any:
    alike = _alike(condition, a, b)
    return torch.where(*alike) if isinstance(alike[0], Tensor) else np.where(*alike)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(
        x: Tensor, axes: Any = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = [] if axes is None else _ints(axes)
        if not chosen and noop_with_empty_axes:
            return x
        return function(x, dim=chosen or list(range(x.ndim)), keepdim=bool(keepdims))

    return reduced


def _softmax(name: str) -> Callable[..., Tensor]:
    def softmax(x: Tensor, *, axis: int = -1, flatten: bool = False) -> Tensor:
        if flatten:
            return getattr(x.flatten(axis), name)(-1).reshape(x.shape)
        return getattr(x, name)(axis)

    return softmax


def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *,
    epsilon: float = 1e-5, momentum: float = 0, spatial: int = 1, training_mode: int = 0,
) -> Tensor:  # fmt: skip
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:  # fmt: skip
    return functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


_UNARY = "Abs Ceil Cos Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid Sign Sin Sqrt Tanh"
_BINARY = {
    "Add": operator.add, "And": operator.and_, "Div": _divide, "Equal": operator.eq,
    "Greater": operator.gt, "GreaterOrEqual": operator.ge, "Less": operator.lt,
    "LessOrEqual": operator.le, "MatMul": operator.matmul, "Max": torch.maximum,
    "Min": torch.minimum, "Mul": operator.mul, "Or": operator.or_, "Pow": operator.pow,
    "Sub": operator.sub, "Sum": operator.add,
}  # fmt: skip

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _UNARY.split()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    "AveragePool": windows.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "ConstantOfShape": _filled,
    "Conv": windows.convolution,
    "DequantizeLinear": quantisation.dequantise,
    "Dropout": lambda x, ratio=None, training_mode=None, seed=None: x,
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Expand": _expand,
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Gather": _gather,
    "Gelu": lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": _plain(functional.hardswish),
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: functional.instance_norm(
        x, weight=scale, bias=bias, eps=epsilon
    ),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "LogSoftmax": _softmax("log_softmax"),
    "MaxPool": windows.max_pool,
    "Mod": lambda a, b, fmod=0: operator.mod(*_alike(a, b)),
    "Not": lambda x: ~x,
    "PRelu": lambda x, slope: x.relu() - slope * (-x).relu(),
    "Pad": windows.pad,
    "QuantizeLinear": quantisation.quantise,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Reshape": _reshape,
    "Resize": windows.resize,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Slice": _slice,
    "Softmax": _softmax("softmax"),
    "Softplus": _plain(functional.softplus),
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": lambda x, perm=None: (
        x.permute(perm or list(reversed(range(x.ndim))))
        if isinstance(x, Tensor)
        else x.transpose(perm)
    ),
    "Unsqueeze": _unsqueeze,
    "Where": _where,
}
