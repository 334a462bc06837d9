"""Converts tabular values back to a data frame with the user's own types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..float64_values import Originals
from .feature import Feature

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_HALF_A_STEP = 2.0**-24
_IN_FLOAT32 = 20 * _HALF_A_STEP
"""Of a column's largest value: what a few steps in float32 may add, also where they were probed."""


@dataclass(frozen=True, kw_only=True)
class FrameForm:
    """The types and exact values of the user's frame, which float32 inputs lose."""

    originals: Originals | None = None
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    """The dtype of each numeric column that can hold every value an attacker can give it."""
    categories: Mapping[str, "Series"] = field(default_factory=dict)
    """The values of each categorical column, in the user's type."""
    drop_first: bool = False
    """Whether a pipeline that was fitted on one-hot arrays lacks each first category."""

    def rows(self, values: np.ndarray, features: Sequence[Feature]) -> "DataFrame":
        """The frame for `values` [B, features]. Unchanged test values are restored exactly."""
        import pandas as pd

        numbers = _in_own_units(values, features)
        if self.originals is not None:
            numbers = self.originals.restored(values, numbers)
        columns = zip(features, numbers.T, strict=True)
        return pd.DataFrame({f.name: self._column(f, column) for f, column in columns})

    def drift(self, features: Sequence[Feature]) -> np.ndarray:
        """[2, features]: how far `rows` takes a number from its value, as a share of it and beyond.

        It includes the rounding of a pipeline that computes in a column's own narrow type.
        """
        found = np.zeros((2, len(features)))
        if self.originals is None:  # only modules run, and they get the values themselves
            return found
        moved = self.originals.moved(np.array([feature.offset for feature in features]))
        for at, feature in enumerate(features):
            if feature.categories:
                continue
            is_narrow = getattr(self.dtypes.get(feature.name), "itemsize", 8) < 8
            largest = max(map(abs, feature.bounds)) + abs(feature.offset)
            rounding = _IN_FLOAT32 * largest if is_narrow else np.spacing(largest)
            found[:, at] = _HALF_A_STEP * (feature.kind == "real"), moved[at] + rounding
        return found

    def _column(self, feature: Feature, numbers: np.ndarray) -> "Series":
        import pandas as pd

        if feature.categories:
            own = self.categories.get(feature.name)
            own = pd.Series(feature.categories) if own is None else own
            return own.take(numbers.astype(int)).reset_index(drop=True)
        dtype = self.dtypes.get(feature.name)
        if dtype is None and feature.kind == "integer" and not feature.missing:
            dtype = np.int64
        if not pd.api.types.is_float_dtype(dtype) and (numbers % 1 > 0).any():
            dtype = None  # a probe may put a fraction where no attack can
        return pd.Series(numbers, dtype=dtype)


def _in_own_units(values: np.ndarray, features: Sequence[Feature]) -> np.ndarray:
    numbers, real = values.astype(np.float64), [feature.kind == "real" for feature in features]
    # The shortest decimal of the float32, so that a value typed as 0.1 is 0.1 again.
    numbers[:, real] = values[:, real].astype(np.float32).astype(str).astype(np.float64)
    missing = numbers < [feature.floor for feature in features]
    return np.where(missing, np.nan, numbers + [feature.offset for feature in features])
