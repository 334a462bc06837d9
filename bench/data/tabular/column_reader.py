"""Turns a column and its entry in the features file into a `Feature` and its values."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ...errors import BenchError
from ..float64_values import distinct_codes
from ..images.label_file import MISSING
from .categories import read_category
from .column import Column, Read, refuse_missing, refuse_nested
from .feature import Feature

_LARGEST_WHOLE = 2**24
"""Beyond this, float32 skips whole numbers."""
_FEWEST_STEPS = 2**14
"""How many float32 numbers a range should hold, so that rounding takes next to nothing from ε."""
_DRESSED_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,'’\s]*[$€£%)]?")


def read_column(column: Column, as_listed: bool) -> Read:
    """`as_listed` keeps the order in which its categories are listed. Otherwise they are sorted."""
    name, cells, entry = column.name, column.cells, column.entry
    refuse_nested(name, cells, column.where)
    if not column.models.only:
        blank = cells.astype(str).str.strip() == "" if cells.dtype.kind == "O" else False
        refuse_missing(name, cells.isna() | blank, column.where)
    if _is_category(column):
        return read_category(column, as_listed)
    if cells.dtype.kind in "mM":
        raise BenchError(f"{name} holds dates or times. Turn it into a number, or ignore it.")
    if entry.categories is not None:
        raise BenchError(f"{name} is {entry.kind}, so it has no categories. Remove one of the two.")
    for encoding in column.encodings:
        if encoding.direct and any(isinstance(one, str) for one in encoding.categories):
            raise BenchError(
                f"{name} is read as a number, but the model's encoder knows text such as "
                f'{encoding.categories[0]!r}. Give the feature kind = "category", and no bounds.'
            )
    return _read_number(column)


def _is_category(column: Column) -> bool:
    entry, cells = column.entry, column.cells
    if entry.kind or entry.categories is not None:
        return entry.kind in (None, "category")
    if entry.bounds:
        return False
    if "zeros" in column.as_written:
        return True
    if pd.api.types.is_numeric_dtype(cells):
        return entry.may == "change" and cells.dtype.kind != "b" and bool(column.encoded)
    return bool(column.encoded) or (cells.dtype.kind not in "mM" and _is_text(cells))


def _is_text(cells: pd.Series) -> bool:
    """Whether the column is text. Numbers mixed with a stray word, or with units, are refused."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return True
    shares = cells.dropna().astype(str).value_counts(normalize=True)
    return shares[[bool(_DRESSED_NUMBER.fullmatch(cell)) for cell in shares.index]].sum() < 0.5


def _read_number(column: Column) -> Read:
    name, entry, numbers = column.name, column.entry, _numbers(column)
    there, is_flag = numbers[~np.isnan(numbers)], column.cells.dtype.kind == "b"
    is_code = bool(column.encoded) and not (there % 1).any()  # an encoder knows no fractions
    whole = entry.kind == "integer" or (entry.kind is None and (is_flag or is_code))
    seen = (0, 1) if is_flag or not len(there) else (there.min(), there.max())
    low, high = map(float, entry.bounds or seen)
    if low > high:
        raise BenchError(f"The bounds of {name} are [{low:g}, {high:g}]. Put the lower one first.")
    if max(-low, high) > float(np.finfo(np.float32).max):
        raise BenchError(
            f"{name} reaches {max(-low, high):g}, too much for float32. Use a larger unit."
        )
    with np.errstate(over="ignore"):
        offset = _offset(there, low, high, whole) if column.models.only else 0.0
        values = (numbers - offset).astype(np.float32)
        edges = np.array([low - offset, high - offset], np.float32)
    faults = {
        "which is no whole number. Mend it, or make its kind real": whole & (numbers % 1 > 0),
        f"outside its bounds [{low:.10g}, {high:.10g}]. Mend it, or widen them": (
            (values < edges[0]) | (values > edges[1])
        ),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise BenchError(f"{column.where(rows)}: {name} is {numbers[rows][0]:.10g}, {fault}.")
    if whole and abs(edges).max() > _LARGEST_WHOLE:
        raise BenchError(
            f"{name} reaches {max(-low, high):g}, too much for float32. Make its kind real."
        )
    low, high = (float(np.ceil(low)), float(np.floor(high))) if whole else (low, high)
    feature = Feature(
        name,
        "integer" if whole else "real",
        (low - offset, high - offset),
        entry.may,
        offset=offset,
        missing=len(there) < len(numbers),
    )
    return Read(feature=feature, exact=numbers, own=_lasting_dtype(column.cells.dtype, feature))


def _numbers(column: Column) -> np.ndarray:
    cells = column.cells
    numbers = cells if cells.dtype.kind in "fiub" else pd.to_numeric(cells.astype(object), "coerce")
    array = numbers.to_numpy(np.float64, na_value=np.nan)
    if (odd := ~np.isfinite(array) & cells.notna().to_numpy()).any():
        spelt = cells.astype(str).str.strip().str.casefold().isin(MISSING).to_numpy()
        refuse_missing(column.name, odd & spelt, column.where)
        raise BenchError(
            f"{column.where(odd)}: {column.name} is '{cells[odd].iloc[0]}', which is no plain "
            "number such as 1234.5. Mend it or, if that is a category, give the feature "
            'kind = "category".'
        )
    return array


def _offset(numbers: np.ndarray, low: float, high: float, whole: bool) -> float:
    """The middle of the range, if float32 is too coarse that far from 0, as for Unix times."""
    middle, size = (low + high) / 2, max(-low, high)
    if whole:
        return float(round(middle)) if size > _LARGEST_WHOLE else 0.0
    if not 0 < 8 * (high - low) < size:  # nearer to 0, there is little to gain
        return 0.0
    distinct = np.unique(numbers)
    if (distinct.astype(np.float32).astype(str).astype(np.float64) == distinct).all():
        return 0.0
    coarse = np.spacing(np.float32(size)) * _FEWEST_STEPS > high - low
    crowded = len(np.unique(distinct_codes(distinct, low, high))) < len(distinct)
    return middle if coarse or crowded else 0.0


def _lasting_dtype(dtype: Any, feature: Feature) -> Any:
    """`dtype`, if it holds every value that the feature may take."""
    if dtype.kind == "f":
        return dtype if dtype.itemsize >= 4 else None
    if dtype.kind not in "iub" or (feature.moves and feature.kind == "real"):
        return None
    low, high = (bound + feature.offset for bound in feature.bounds)
    if dtype.kind == "b":
        return dtype if low >= 0 and high <= 1 else None
    limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
    return dtype if limits.min <= low and high < limits.max else None
