"""Runs a module eagerly to detect what a trace misses, such as branching on input values."""

from collections.abc import Callable, Collection, Sequence
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import bench

from .operations import SHAPE_ONLY

_BRANCHES = "the model's Python code branches on its input, or reads its values"
_EXITS = {"numpy", "__array__", "__dlpack__", "tolist", "data_ptr"}
"""These read a tensor's memory without an operation of torch."""
_CLIPPING = {"relu", "hardtanh", "clamp", "clamp_min", "clamp_max", "maximum", "minimum"}
_SELECTING = {"amax", "amin", "max", "min", "max_pool2d_with_indices", "adaptive_max_pool2d"}
_LEAK = 0.1


def run_leaky(
    function: Callable[[Tensor], Tensor], x: Tensor, activations: Collection[str]
) -> Tensor:
    """`function(x)` with each ReLU, clamp, maximum and named activation made slightly leaky.

    Two versions of a network that differ only in a narrow hole then differ everywhere. Raises
    `NotApplicable` if Python gets to see a value that depends on `x`, whatever it does with it.
    """
    x = x.clone()
    with _Leaking(x, activations) as leaking, _Exits(leaking):
        result = function(x)
    if leaking.was_read:  # raised here, where no handler of the model's can swallow it
        raise bench.NotApplicable(_BRANCHES)
    return result


class _Leaking(TorchDispatchMode):
    def __init__(self, x: Tensor, activations: Collection[str]) -> None:
        super().__init__()
        self._flattening = _CLIPPING | {name.rpartition(".")[2] for name in activations}
        self.was_read = False
        # By storage, so that a write through a view counts for its base.
        self._varying = WeakSet([x.untyped_storage()])

    def varying(self, values: Any) -> list[Tensor]:
        """The tensors among them that depend on the input."""
        return [one for one in _dense(values) if one.untyped_storage() in self._varying]

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        variables = self.varying([args, {**kwargs, "out": None}])
        if not variables or name in SHAPE_ONLY:
            return func(*args, **kwargs)
        if torch.Tag.data_dependent_output in func.tags:
            self.was_read = True
        if torch.Tag.dynamic_output_shape in func.tags:
            self.was_read |= name != "index" or bool(self.varying(args[1]))
        leak = _leak(name, func, args, kwargs, variables, name in self._flattening)
        result = func(*args, **kwargs)
        if leak is not None:
            _dense(result)[0].add_(leak, alpha=_LEAK)
        self._varying.update(one.untyped_storage() for one in _dense(result))
        return result


class _Exits(TorchFunctionMode):
    def __init__(self, leaking: _Leaking) -> None:
        super().__init__()
        self._leaking = leaking

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in _EXITS and self._leaking.varying(args):
            self._leaking.was_read = True
        return func(*args, **(kwargs or {}))


def _leak(
    name: str,
    func: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    variables: list[Tensor],
    flattens: bool,
) -> Tensor | None:
    if not all(one.is_floating_point() for one in variables):
        return None
    if flattens:
        return torch.stack(torch.broadcast_tensors(*variables)).add(0.5).asinh().sum(0)
    if name not in _SELECTING or func._schema.is_mutable:
        return None
    # In two other orders, other values win.
    reordered = (-args[0], args[0].asinh().mul(2).sin())
    first, second = (_dense(func(values, *args[1:], **kwargs))[0] for values in reordered)
    return first + second


def _dense(values: Any) -> list[Tensor]:
    tensors = (one for one in tree_leaves(values) if isinstance(one, Tensor))
    return [one for one in tensors if one.layout == torch.strided]
