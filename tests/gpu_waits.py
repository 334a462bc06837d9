"""Runs the code for a GPU on the CPU, and lists the calls at which a GPU would be waited for."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_NEED_VALUES = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount"}
_INDEXING = {"index", "index_put", "index_put_"}
_TRANSFERS = {"cpu", "numpy", "tolist", "tensor", "new_tensor"}


class _Operations(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self._waits = waits

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        by_mask = name in _INDEXING and any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        unsized = name == "repeat_interleave" and "output_size" not in (kwargs or {})
        if name in _NEED_VALUES or by_mask or unsized:
            self._waits.append(name)
        return operation(*args, **(kwargs or {}))


class _Transfers(TorchFunctionMode):
    """On a CPU these dispatch no operation."""

    def __init__(self, waits):
        super().__init__()
        self._waits = waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in _TRANSFERS:
            self._waits.append(function.__name__)
        return function(*args, **(kwargs or {}))


def as_on_a_gpu():
    """No tensor says that it is on the CPU."""
    return mock.patch.object(torch.Tensor, "is_cpu", False)


@contextmanager
def gpu_waits() -> Iterator[list[str]]:
    waits: list[str] = []
    with as_on_a_gpu(), _Transfers(waits), _Operations(waits):
        yield waits
