"""The values in a translated graph.

Real numbers, and whatever depends on the input's values, are torch tensors. Other whole numbers,
such as shapes, stay numpy arrays.
"""

from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import Tensor

HALVES: dict[int, torch.dtype] = {
    TensorProto.FLOAT16: torch.float16,
    TensorProto.BFLOAT16: torch.bfloat16,
}
REALS = (TensorProto.FLOAT, TensorProto.DOUBLE)
INTEGERS: dict[int, torch.dtype] = {
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT8: torch.int8,
    TensorProto.UINT16: torch.uint16,
    TensorProto.INT16: torch.int16,
    TensorProto.UINT32: torch.uint32,
    TensorProto.INT32: torch.int32,
    TensorProto.UINT64: torch.uint64,
    TensorProto.INT64: torch.int64,
}


class Untranslatable(Exception):
    """The graph holds something that the translation does not implement exactly."""


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code).lower()


def ints(values: Any) -> list[int]:
    flat = values.flatten().tolist() if isinstance(values, Tensor) else np.ravel(values)
    return [int(value) for value in flat]


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(value)


def alike(*values: Any) -> list[Any]:
    """All of them tensors, if one is."""
    tensor = next((value for value in values if isinstance(value, Tensor)), None)
    if tensor is None:
        return list(values)
    return [v if isinstance(v, Tensor) else torch.tensor(v, device=tensor.device) for v in values]


def cast(x: Any, *, to: int) -> Any:
    if to in REALS:
        x = as_tensor(x)
        return x if x.is_floating_point() else x.float()
    if to in HALVES:
        x = as_tensor(x).float()
        # Rounded, but with a float32 gradient, which does not underflow.
        with torch._C.DisableTorchFunction():  # a stand-in would undo the `detach`
            finite = x.nan_to_num()
            return x.detach().to(HALVES[to]).float() + (finite - finite.detach())
    if to != TensorProto.BOOL and to not in INTEGERS:
        raise Untranslatable(f"a Cast to {type_name(to)} is not supported")
    if isinstance(x, Tensor):
        return x.to(INTEGERS.get(to, torch.bool))
    return x.astype(helper.tensor_dtype_to_np_dtype(to))
