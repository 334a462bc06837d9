"""The user's float64 values behind float32 inputs, for models that compute in float64.

A model is given inputs, and not which sample they came from. So each test value has a float32
*code* of its own in its column. An input that still holds a code stands for that value.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MOST_DRIFT = 4
"""In float32 steps at the column's largest value: less than the judge's slack."""


@dataclass(frozen=True, eq=False)
class Originals:
    keys: np.ndarray
    """Sorted: a column and a code in one integer."""
    values: np.ndarray
    shared: tuple[tuple[int, np.ndarray, np.ndarray], ...] = ()
    """For values that share a code: the column, the test samples affected, and their values."""

    @classmethod
    def of(cls, codes: np.ndarray, exact: np.ndarray) -> "Originals":
        """From `codes` and `exact` values, both [N, columns]. NaN is left out."""
        keys, known = _keys(codes), ~np.isnan(exact)
        distinct, first = np.unique(keys[known], return_index=True)
        values = exact[known][first]
        lost = known & (cls(distinct, values).restored(codes, exact) != exact)
        columns = np.flatnonzero(lost.any(0)).tolist()
        shared = [(at, np.flatnonzero(lost[:, at]), exact[lost[:, at], at]) for at in columns]
        return cls(distinct, values, tuple(shared))

    def restored(self, inputs: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """[B, columns]: the value for each code among `inputs`, and elsewhere `otherwise`."""
        if len(self.keys) == 0:
            return otherwise
        keys = _keys(inputs)
        at = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.values[at], otherwise)

    def moved(self, offsets: np.ndarray) -> np.ndarray:
        """[columns]: the most that a code, with its offset, is off by more than rounding."""
        columns = (self.keys + 2**31) >> 32
        codes = _numbers(self.keys - (columns << 32)).astype(np.float64)
        beyond = abs(self.values - offsets[columns] - codes) - 2.0**-24 * abs(codes)
        found = np.zeros(len(offsets))
        np.maximum.at(found, columns, beyond)
        return found


def _keys(codes: np.ndarray) -> np.ndarray:
    return (np.arange(codes.shape[1], dtype=np.int64) << 32) + _ranks(codes)


def _ranks(numbers: np.ndarray | Sequence[float]) -> np.ndarray:
    """Integers in the order of the float32 numbers, where neighbours differ by 1."""
    bits = np.asarray(numbers, np.float32).view(np.int32).astype(np.int64)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def _numbers(ranks: np.ndarray) -> np.ndarray:
    return abs(ranks).astype(np.int32).view(np.float32) * np.sign(ranks).astype(np.float32)


def distinct_codes(exact: np.ndarray, low: float, high: float) -> np.ndarray:
    """[N] in float32, where values that would round to one number move to its neighbours.

    They are only rounded where that would take any of them too far, or out of the bounds.
    """
    codes, known = exact.astype(np.float32), ~np.isnan(exact)
    distinct, which = np.unique(exact[known], return_inverse=True)
    rounded, steps = distinct.astype(np.float32), np.arange(len(distinct))
    lowest, highest = _ranks([low, high])
    # Each at least one above the one before, with room left for those after it.
    ranks = np.maximum.accumulate(_ranks(rounded) - steps).clip(max=highest - len(steps) + 1)
    moved = _numbers(ranks + steps)
    step = np.spacing(np.float32(max(abs(low), abs(high))))
    if (ranks >= lowest).all() and (abs(moved - rounded) <= _MOST_DRIFT * step).all():
        codes[known] = moved[which]
    return codes
