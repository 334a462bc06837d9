"""One column of tabular data, before and after it is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ...errors import BenchError
from ..pipeline_schema import Encoding, Schemas
from .feature import Feature
from .features_file import FeatureEntry

Where = Callable[[Any], str]
"""Names the first sample that a mask marks, for an error message."""
Ambiguity = Literal["zeros", "missing"]
"""A kind of ambiguous cell in a text file: a code such as 01, or a word such as NA."""


@dataclass(frozen=True, kw_only=True)
class Column:
    """A column's cells over all splits, with what the features file and the models say about it."""

    name: str
    cells: pd.Series
    entry: FeatureEntry
    models: Schemas
    encodings: list[Encoding]
    """Those of the models' encodings that are about this column."""
    where: Where
    as_written: frozenset[Ambiguity] = frozenset()
    """The ambiguous cells that the models need kept as text."""

    @property
    def encoded(self) -> list[Any]:
        """The categories that the models know it by."""
        return [category for encoding in self.encodings for category in encoding.categories]


@dataclass(frozen=True, kw_only=True)
class Read:
    feature: Feature
    exact: np.ndarray
    """[N] in float64: numbers in their own units with NaN where missing, or categories' places."""
    own: Any = None
    """A number's dtype, or a category's values in the user's type."""
    listed: tuple[Any, ...] = ()
    """The categories as the features file or a pandas `Categorical` lists them."""


def plain(cell: Any) -> Any:
    """The cell as a value that JSON can hold."""
    if pd.isna(cell) is True:
        return None
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell if isinstance(cell, int | float) else str(cell)


def refuse_missing(name: str, missing: Any, where: Where, more: str = "") -> None:
    if missing.any():
        raise BenchError(
            f"{where(missing)}: {name} is missing ({missing.sum():,} in all). Fill it in as the "
            f"model expects, or drop those rows. {more}".strip()
        )


def refuse_nested(name: str, cells: pd.Series, where: Where) -> None:
    if cells.dtype.kind == "O" and not all(single := list(map(pd.api.types.is_scalar, cells))):
        raise BenchError(
            f"{where(~np.array(single))}: {name} holds several values in one cell. Give each a "
            f'column of its own, or write ignore = ["{name}"] in the features file.'
        )
