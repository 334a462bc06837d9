"""Inputs from arrays, checked once and read a batch at a time."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cache.digests import digest
from ..errors import BenchError, describe
from .images import MAX_SIDE

MAX_VALUES = 3 * MAX_SIDE**2
"""In one input."""

_ROUNDING = 1e-5
_VALUES_PER_CHUNK = 2**22


def as_array(values: Any, name: str) -> np.ndarray:
    """A tensor, array, data frame or list as an array, without a copy where none is needed."""
    try:
        if isinstance(values, Tensor):
            values = values.detach().cpu()
            return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
        return np.asanyarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BenchError(
            f"{name} is not an array ({describe(error)}). Give all its rows the same shape."
        ) from error


class ArrayInputs:
    """A `Source` over an array [N, ...] in [0, 1], which may be a map of a file on disk."""

    def __init__(self, values: Any, name: str) -> None:
        self.array = as_array(values, name)
        _check_form(self.array, name)
        rows = max(1, _VALUES_PER_CHUNK // math.prod(self.array.shape[1:]))
        low, high, hashes = math.inf, -math.inf, []
        for start in range(0, len(self.array), rows):
            chunk = torch.from_numpy(np.array(self.array[start : start + rows], np.float32))
            if not chunk.isfinite().all():
                row = start + int((~chunk.isfinite()).nonzero()[0, 0])
                raise BenchError(f"{name}[{row}] holds NaN or infinity. Mend or remove that row.")
            low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
            hashes.append(digest(chunk))
        _check_range(low, high, name)
        self._digest = digest(hashes)

    def __len__(self) -> int:
        return len(self.array)

    def read(self, rows: Tensor) -> Tensor:
        batch = np.array(self.array[rows.cpu().numpy()], np.float32, order="C")
        return torch.from_numpy(batch).clamp_(0, 1)

    def digest(self) -> str:
        return self._digest


def _check_form(array: np.ndarray, name: str) -> None:
    if array.dtype.kind not in "fiub":
        raise BenchError(f"{name} holds {array.dtype} values. Give an array of numbers in [0, 1].")
    if array.size == 0:
        raise BenchError(f"{name} is empty: its shape is {array.shape}. Give at least one sample.")
    if array.ndim < 2:
        raise BenchError(
            f"{name} has the shape {array.shape}, but needs a row for each sample. "
            f"For one value a sample, use {name}[:, None]."
        )
    if math.prod(array.shape[1:]) > MAX_VALUES:
        raise BenchError(
            f"Each input in {name} has the shape {array.shape[1:]}, over the limit of "
            f"3×{MAX_SIDE}×{MAX_SIDE} values. Scale the inputs down."
        )


def _check_range(low: float, high: float, name: str) -> None:
    """Nothing is rescaled on a guess: the model and ε would then be in other units than meant."""
    if low >= -_ROUNDING and high <= 1 + _ROUNDING:
        return
    seen = f"{name} ranges from {low:g} to {high:g}, but inputs and ε are in [0, 1]."
    if low >= 0 and 16 < high <= 255:
        raise BenchError(
            f"{seen} If these are pixels from 0 to 255, divide them by 255, and multiply inside "
            "the model if it expects that range."
        )
    raise BenchError(
        f"{seen} If the data is normalised, undo that, and move the normalisation into the model."
    )
