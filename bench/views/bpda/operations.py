"""Torch's operations under one name each, whether a module calls them or an exported graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .composites import COMPOSITES

_SYNONYMS = {
    **dict.fromkeys(("ge", "greater", "greater_equal"), "gt"),
    **dict.fromkeys(("le", "less", "less_equal"), "lt"),
    **dict.fromkeys(("invert", "bitwise_not", "logical_not"), "not"),
    **dict.fromkeys(("bitwise_and", "logical_and"), "and"),
    **dict.fromkeys(("bitwise_or", "logical_or"), "or"),
    **dict.fromkeys(("addmm", "mm", "matmul"), "linear"),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), "convolution"),
    "radd": "add",
    "rmul": "mul",
    "floor_divide": "floordiv",
    "mod": "remainder",
    "index": "getitem",
    "to_copy": "to",
    "array": "numpy",
}


class Watcher(TorchFunctionMode):
    """Sees every operation of a pass."""

    replaces_values = False
    """Whether the pass gives other outputs than the system. No such pass is judged."""
    missed_some = False
    """Whether a part of the pass ran where it could not be seen."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        spelt_out = COMPOSITES.get(_spelling(func).lstrip("_"))
        if spelt_out is not None:
            with self:
                return spelt_out(*args, **(kwargs or {}))
        return self.call(name_of(func), func, args, kwargs or {})

    def call(self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        raise NotImplementedError


def watchers() -> list[Watcher]:
    """Those that see the present pass."""
    modes = torch.overrides._get_current_function_mode_stack()
    return [mode for mode in modes if isinstance(mode, Watcher)]


@contextmanager
def unwatched() -> Iterator[None]:
    """For a watcher's own arithmetic. The model may have switched gradients off."""
    with torch._C.DisableTorchFunction(), torch.inference_mode(False), torch.enable_grad():
        yield


def name_of(func: Any) -> str:
    name = _spelling(func).strip("_")
    return _SYNONYMS.get(name, name)


def is_in_place(func: Any) -> bool:
    spelling = _spelling(func)
    return spelling.endswith("_") and not spelling.endswith("__")


def tensors_in(args: Sequence[Any]) -> list[Tensor]:
    tensors = []
    for arg in args:
        if isinstance(arg, Tensor):
            tensors.append(arg)
        elif isinstance(arg, (list, tuple)):
            tensors += [item for item in arg if isinstance(item, Tensor)]
    return tensors


@lru_cache(maxsize=1024)
def _spelling(func: Any) -> str:
    """Without the overload that an exported graph adds, as in `gt.Scalar`."""
    name = getattr(func, "__name__", "")
    return str(func.__self__.__name__ if name == "__get__" else name).partition(".")[0]
