"""Tells from one forward pass whether a model can be certified. Tracing it would take seconds.

It errs towards no: only the plain uses of the usual operations pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .activations.entries import BUILT_IN
from .layer_builder import MOST_WORK
from .operations import MOVES, RULES
from .tracing import MOST_PARAMETERS

_SMOOTH = {activation.name for activation in BUILT_IN}
_WEIGHTED = {"conv1d", "conv2d", "linear", "matmul", "mm"}
_LINEAR_IN_THE_FIRST = _WEIGHTED | {"div", "batch_norm"}
_ABOUT_THE_SHAPE = {"size", "dim", "len", "numel", "is_floating_point", "is_contiguous"}
_OTHER_NAMES = {"truediv": "div", "getitem": "slice", "float": "to", "radd": "add", "rmul": "mul"}
# Whether these can be bounded depends on what is done with their results, or on their options.
_LEFT_OUT = {"max", "min", "where", "masked_fill", "index_select", "addmm"}
_COST_OF_A_VALUE = 100
"""In multiplications, as `Network.bounding_cost` counts it."""


def takes(model: nn.Module, x: Tensor) -> bool:
    """`x` is one input, [1, ...]."""
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.modules()):
        return False
    if sum(weight.numel() for weight in model.parameters()) > MOST_PARAMETERS:
        return False
    x = x.clone()
    with torch.no_grad(), _Screen(x) as screen:
        returned = model(x)
    scores = returned if isinstance(returned, Tensor) else returned[0]
    return screen.supported and id(scores) in screen.variables and screen.work <= MOST_WORK


class _Screen(TorchFunctionMode):
    """Follows the tensors that depend on the input."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.variables = {id(x): x}  # kept alive, or another tensor could take an id
        self.supported = True
        self.multiplications = 0
        self.work = 0
        """One pass back from each neuron."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        used = [one for one in tree_leaves((args, kwargs)) if id(one) in self.variables]
        if not used:
            return result
        name = getattr(func, "__name__", "").partition(".")[0].strip("_")
        name = _OTHER_NAMES.get(name, name)
        made = [one for one in tree_leaves(result) if isinstance(one, Tensor)]
        if name in _ABOUT_THE_SHAPE or (name == "get" and not made):  # as for .shape and .dtype
            return result
        self.variables |= {id(one): one for one in made}
        if not _is_supported(name, args, used, made):
            self.supported = False
            return result
        if name in _WEIGHTED:
            weight = args[1] if len(args) > 1 else kwargs["weight"]
            summands = len(weight) if name in ("matmul", "mm") else weight[0].numel()
            self.multiplications += made[0].numel() * summands
        self.multiplications += _COST_OF_A_VALUE * made[0].numel()
        if name not in MOVES | _LINEAR_IN_THE_FIRST | {"mul"}:  # it may end a layer
            self.work += used[0].numel() * self.multiplications
        return result


def _is_supported(name: str, args: Sequence[Any], used: list[Tensor], made: list[Tensor]) -> bool:
    if name in _LEFT_OUT or not (name in RULES or name in MOVES | _SMOOTH) or not (made and args):
        return False
    if any(one.dtype not in (torch.float32, torch.float64) for one in made):
        return False
    if name in _LINEAR_IN_THE_FIRST | {"prelu"}:
        return len(used) == 1 and used[0] is args[0]
    return name != "mul" or len(used) == 1
