"""Inputs from arrays, checked once and read a batch at a time."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cache.data_hash import digest
from ..errors import BenchError, describe
from .array_domain import ArrayDomain
from .domain import Domain
from .images.files import MAX_SIDE
from .unsupported import may_be_token_ids, refuse_strings, unbounded_whole_numbers

MAX_VALUES = 3 * MAX_SIDE**2
"""The most values in one input."""

_VALUES_PER_CHUNK = 2**22


class MissingValueError(BenchError):
    """An array holds NaN, which only a model with a schema can take."""


def rows_per_chunk(values: int) -> int:
    """How many inputs of that many values are checked and hashed at a time."""
    return max(1, _VALUES_PER_CHUNK // values)


def as_array(values: Any, name: str) -> np.ndarray:
    """A tensor, array, data frame or list as an array, without a copy where none is needed."""
    if hasattr(values, "toarray"):
        raise BenchError(
            f"{name} is a sparse matrix. Give {name}.toarray(). To an XGBoost model that was "
            "fitted on one, each 0 is missing: give its booster, with xgboost.missing=0."
        )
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
    """A `Source` over an array [N, ...], which may be a map of a file on disk."""

    def __init__(self, values: Any, name: str, domain: Domain) -> None:
        self.array, self._domain = as_array(values, name), domain
        _check_form(self.array, name)
        rows = rows_per_chunk(math.prod(self.array.shape[1:]))
        chunks = (self.array[at : at + rows] for at in range(0, len(self.array), rows))
        self._scan(map(self._with_gaps, chunks), name)

    def _with_gaps(self, array: np.ndarray) -> np.ndarray:
        return self._domain.with_gaps(array) if isinstance(self._domain, ArrayDomain) else array

    def _scan(self, chunks: Iterable[np.ndarray], name: str) -> None:
        extremes, hashes, start, like_ids = torch.empty(0), [], 0, False
        for array in chunks:
            _check_form(array, name)
            if start and array.shape[1:] != self.shape:
                raise BenchError(f"The inputs in {name} differ in shape. Resize them alike.")
            self.shape: tuple[int, ...] = array.shape[1:]
            chunk = torch.from_numpy(np.array(array, np.float32))
            if not chunk.isfinite().all():
                row = start + int((~chunk.isfinite()).nonzero()[0, 0])
                kind = MissingValueError if chunk.isnan().any() else BenchError
                raise kind(f"{name}[{row}] holds NaN or infinity. Mend or remove that row.")
            there = self._domain.filled(chunk) if isinstance(self._domain, ArrayDomain) else chunk
            extremes = torch.stack(torch.cat([extremes, there]).aminmax(dim=0))
            hashes.append(digest(chunk))
            like_ids |= self._domain.is_unit and may_be_token_ids(array)
            start += len(chunk)
        if not start:
            raise BenchError(f"{name} is empty. Give at least one sample.")
        if like_ids:
            raise unbounded_whole_numbers(name, float(extremes.max()))
        replace(self._domain, levels=None).require(extremes, name)
        self._digest = digest(hashes)

    def __len__(self) -> int:
        return len(self.array)

    def read(self, rows: Tensor) -> Tensor:
        batch = np.array(self._with_gaps(self.array[rows.cpu().numpy()]), np.float32, order="C")
        return self._domain.clip(torch.from_numpy(batch))

    def digest(self) -> str:
        return self._digest


def _check_form(array: np.ndarray, name: str) -> None:
    refuse_strings(array, name)
    if array.dtype.kind not in "fiub":
        raise BenchError(f"{name} holds {array.dtype} values. Give an array of numbers.")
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
