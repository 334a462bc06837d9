"""A hash of the operations and constants that a system runs, to which its certificates belong."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from ..cache.data_hash import digest
from ..runtime.seeding import seeded
from ..search.claim import as_traced
from .system import System

_NO_GRAPH = "none"


@torch.no_grad()
def graph_digest(system: System, x: Tensor) -> str:
    """From one input `x` [1, ...]. It sees a limit or a factor wherever the model keeps it."""
    try:
        with seeded(0, x.device), as_traced():
            system.answer(x, 1)  # so that whatever is made on the first call is a constant
            first, second = (_digest(system, one) for one in (x, x.roll(1) / 2 + 0.25))
    except Exception:  # a certifier meets it again, and reports it
        return _NO_GRAPH
    # Where values pass through other code than torch's, they come back looking like constants.
    return first if first == second else _NO_GRAPH


def _digest(system: System, x: Tensor) -> str:
    with _Recorder(x) as recorder:
        output = system.judged(x.clone())
        if system.margin is not None:
            output = output, system.margin(output)
    return digest(recorder.calls, recorder.named(output))


class _Recorder(TorchDispatchMode):
    """Notes each operation, with the results of earlier ones by number."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self._names = {id(x): "x"}
        self._alive = [x]  # or another tensor could take the id of one

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        self.calls.append([str(func), self.named((args, kwargs or {}))])
        result = func(*args, **(kwargs or {}))
        map_aggregate(result, self._numbered)
        return result

    def named(self, values: Any) -> Any:
        return map_aggregate(values, self._name)

    def _name(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._names.get(id(value)) or digest(value)
        if isinstance(value, int | float | str | torch.dtype):
            return repr(value)
        return type(value).__name__  # such as a device, which changes no certificate

    def _numbered(self, value: Any) -> None:
        if isinstance(value, Tensor):
            self._names[id(value)] = f"#{len(self._alive)}"
            self._alive.append(value)
