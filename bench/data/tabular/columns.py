"""From a column of a table, and what the features file says of it, to a feature and its values."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ...errors import BenchError, suggest
from ...knowledge.names import folded
from .feature import Feature
from .features_file import Described

MAX_CATEGORIES = 1000
_LARGEST_WHOLE = 2**24
"""Beyond this, float32 skips whole numbers."""
_GAPS = ("?", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_DRESSED_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,'’\s]*[$€£%)]?")

Where = Callable[[Any], str]
"""Names the first row that a mask marks."""


def feature_of(
    name: str, column: pd.Series, said: Described, where: Where
) -> tuple[Feature, np.ndarray]:
    kind = said.kind or ("category" if said.categories is not None else None)
    if column.dtype.kind in "mM" and kind != "category":
        raise BenchError(f"{name} holds dates or times. Turn it into a number, or ignore it.")
    missing = column.isna() | (column.astype(str).str.strip() == "")
    refuse_missing(name, missing, where)
    if kind == "category" or (kind is None and not said.bounds and _is_text(column)):
        return _category(name, column, said, where)
    if said.categories is not None:
        raise BenchError(f"{name} is {kind}, so it has no categories. Remove one of the two.")
    numbers = _numbers(name, column, where)
    whole = kind == "integer" or (kind is None and column.dtype == bool)
    seen = (0, 1) if column.dtype == bool else (numbers.min(), numbers.max())
    low, high = map(float, said.bounds or seen)
    if low > high:
        raise BenchError(f"The bounds of {name} are [{low:g}, {high:g}]. Put the lower one first.")
    with np.errstate(over="ignore"):
        values, edges = numbers.astype(np.float32), np.array([low, high], np.float32)
    faults = {
        "which is no whole number. Mend it, or make its kind real": whole & (numbers % 1 != 0),
        f"outside its bounds [{low:g}, {high:g}]. Mend it, or widen them": (
            (values < edges[0]) | (values > edges[1])
        ),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise BenchError(f"{where(rows)}: {name} is {numbers[rows][0]:.10g}, {fault}.")
    if abs(edges).max() > (_LARGEST_WHOLE if whole else np.finfo(np.float32).max):
        advice = "Make its kind real." if whole else "Use a larger unit."
        raise BenchError(f"{name} reaches {max(-low, high):g}, too much for float32. {advice}")
    low, high = (float(np.ceil(low)), float(np.floor(high))) if whole else (low, high)
    return Feature(name, "integer" if whole else "real", (low, high), said.may), values


def refuse_missing(name: str, missing: Any, where: Where) -> None:
    if missing.any():
        raise BenchError(
            f"{where(missing)}: {name} is missing ({missing.sum():,} in all). Fill it in as the "
            "model expects, or drop those rows."
        )


def _is_text(column: pd.Series) -> bool:
    """Numbers with a stray word among them, or with units, are neither: they are refused."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if pd.api.types.is_numeric_dtype(column):
        return False
    shares = column.astype(str).value_counts(normalize=True)
    return shares[[bool(_DRESSED_NUMBER.fullmatch(cell)) for cell in shares.index]].sum() < 0.5


def _numbers(name: str, column: pd.Series, where: Where) -> np.ndarray:
    numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64)
    if (odd := ~np.isfinite(numbers)).any():
        refuse_missing(name, odd & column.astype(str).str.lower().isin(_GAPS).to_numpy(), where)
        raise BenchError(
            f"{where(odd)}: {name} is '{column[odd].iloc[0]}', which is no plain number such as "
            '1234.5. Mend it or, if that is a category, give the feature kind = "category".'
        )
    return numbers


def _category(
    name: str, column: pd.Series, said: Described, where: Where
) -> tuple[Feature, np.ndarray]:
    if said.bounds or said.may in ("rise", "fall"):
        raise BenchError(
            f"{name} is a category, which has no order and so no bounds, rise or fall. Let it "
            "change or stay, or number its values and make it an integer."
        )
    which, distinct = column.factorize()
    cells = [_plain(cell) for cell in distinct]
    declared = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else cells
    known = set(map(_plain, declared if said.categories is None else said.categories))
    if any(isinstance(one, str) for one in (*known, *cells)):
        known, cells = set(map(str, known)), list(map(str, cells))
    categories = sorted(known)
    if len(categories) > MAX_CATEGORIES:
        raise BenchError(
            f"{name} has {len(categories):,} categories, over the limit of {MAX_CATEGORIES:,}. "
            f'If it is no feature, write ignore = ["{name}"] in the features file.'
        )
    if said.categories is None:
        _refuse_respelt(name, categories, [cells[at] for at in which], where)
    codes = pd.Index(categories).get_indexer(cells)[which]
    if (codes < 0).any():
        cell = cells[which[codes.argmin()]]
        advice = suggest(str(cell), map(str, categories))
        raise BenchError(f"{where(codes < 0)}: '{cell}' is no category of {name}. {advice}")
    bounds = (0.0, len(categories) - 1.0)
    return Feature(name, "category", bounds, said.may, tuple(categories)), codes


def _plain(cell: Any) -> Any:
    """As JSON holds it."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell if isinstance(cell, int | float) else str(cell)


def _refuse_respelt(name: str, categories: list, cells: list, where: Where) -> None:
    first: dict[str, Any] = {}
    for category in categories:
        if (other := first.setdefault(folded(str(category)), category)) != category:
            rarer = min(category, other, key=cells.count)
            raise BenchError(
                f"{where(np.array(cells) == rarer)}: {name} has both '{other}' and '{category}'. "
                "Spell them alike or, if they differ, list the feature's categories."
            )
