"""From the text in a file's cells to numbers, truth values, categories and missing values."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from ...errors import BenchError
from ..images.label_file import MISSING
from .column import Column, Where, refuse_missing
from .fitted_columns import tidied

_WORDS = ("?", "-", "none")
"""Spellings of a missing value that pandas keeps as text, and that are often categories."""
_CODE = re.compile(r"0\d+")
_WHOLE = re.compile(r"[-+]?\d{1,18}")
_MARKS = {".": ",", ",": "."}
"""For each decimal mark, the one between thousands. A space may stand there too."""


def _number(decimal: str) -> re.Pattern[str]:
    point, group = re.escape(decimal), re.escape(_MARKS[decimal])
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}\s]\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?")


_NUMBERS = {decimal: _number(decimal) for decimal in _MARKS}


def _distinct(cells: pd.Series) -> list[str]:
    return [cell for cell in cells.unique() if cell.casefold() not in MISSING]


def _fitting(cells: list[str]) -> list[str]:
    """The decimal marks with which all the cells are numbers."""
    cells = [cell.replace("−", "-") for cell in cells]
    return [mark for mark, number in _NUMBERS.items() if all(map(number.fullmatch, cells))]


def shown_marks(columns: Iterable[pd.Series]) -> set[str]:
    """The decimal marks that some column of numbers unambiguously uses."""
    found = (_fitting(_distinct(cells)) for cells in columns)
    return {marks[0] for marks in found if len(marks) == 1}


@dataclass(frozen=True, kw_only=True)
class Parser:
    stated: str | None
    """The decimal mark, as the features file has it."""
    usual: Mapping[str, str]
    """The decimal mark for a number such as 1.250, by the mark in it, if the file settles that."""

    def __call__(self, column: Column) -> pd.Series:
        column = replace(column, cells=_as_the_encoders_spell(column))
        cells, entry = column.cells, column.entry
        text = replace(column, cells=cells.mask(cells.isin(_missing_spellings(column))))
        if not _stays_text(text):
            is_category = entry.kind == "category" or entry.categories is not None
            typed = self.typed(column.name, cells, column.where)
            if typed is not None and not (is_category and typed.count() < text.cells.count()):
                return typed
        if not column.models.only and (missing := text.cells.isna()).any():
            spelt = cells[missing].iloc[0]
            more = f"If '{spelt}' is a category, list the feature's categories." if spelt else ""
            refuse_missing(column.name, missing, column.where, more)
        return text.cells

    def typed(self, name: str, cells: pd.Series, where: Where) -> pd.Series | None:
        """As truth values or numbers, with NaN for what is missing. None if they are neither."""
        if not (distinct := _distinct(cells)):
            return None
        if all(cell.lower() in ("true", "false") for cell in distinct):
            return cells.map({cell: cell.lower() == "true" for cell in distinct})
        marks = [mark for mark in _fitting(distinct) if self.stated in (None, mark)]
        if not marks:
            return None
        decimal = marks[0] if len(marks) == 1 else self._settled(name, cells, where)
        return cells.map({cell: _value(cell, decimal) for cell in distinct})

    def _settled(self, name: str, cells: pd.Series, where: Where) -> str:
        """Chooses the decimal mark for cells that can be read with either."""
        marked = [(cell, mark) for cell in _distinct(cells) for mark in _MARKS if mark in cell]
        for cell, mark in marked:
            if mark not in self.usual:
                small, large = (_value(cell, decimal) for decimal in (mark, _MARKS[mark]))
                raise BenchError(
                    f"{where(cells == cell)}: {name} is '{cell}', which is no plain number: it "
                    f'could be {small} or {large}. Write decimal = "{mark}" or decimal = '
                    f'"{_MARKS[mark]}" at the top of the features file.'
                )
        return self.usual[marked[0][1]] if marked else "."


def _value(cell: str, decimal: str) -> int | float:
    """Whole numbers stay integers, as pandas reads them."""
    digits = "".join(cell.split()).replace("−", "-")
    digits = digits.replace(_MARKS[decimal], "").replace(decimal, ".")
    return int(digits) if _WHOLE.fullmatch(digits) else float(digits)


def _as_the_encoders_spell(column: Column) -> pd.Series:
    """Restores the spaces and accents that the reader normalised, as the encoders have them."""
    found = [one for encoding in column.encodings if encoding.direct for one in encoding.categories]
    # A cell of spaces is read as an empty one, which may be what the model knows as missing.
    is_missing_known = any(map(pd.isna, found)) and "" not in found
    spellings = {"": ""} if is_missing_known else {}
    for one in (one for one in found if isinstance(one, str)):
        tidy = tidied(one)
        if spellings.setdefault(tidy, one) != one and (column.cells == tidy).any():
            raise BenchError(
                f"The model tells {spellings[tidy]!r} from {one!r} in {column.name}, but a text "
                "file is read without that difference. Give the table as a parquet file."
            )
    return column.cells.map(lambda cell: spellings.get(cell, cell)).astype(object)


def _missing_spellings(column: Column) -> list[str]:
    """In a column of text. What the features file or an encoder lists is a category."""
    known = [*(column.entry.categories or ()), *column.encoded]
    if not (column.models.only and any(encoding.direct for encoding in column.encodings)):
        known += _WORDS
    if "missing" in column.as_written:
        known += [cell for cell in column.cells.unique() if cell]
    return [c for c in column.cells.unique() if c.casefold() in MISSING and c not in known]


def _stays_text(column: Column) -> bool:
    """Whether digits are a code here, such as 01."""
    entry = column.entry
    if entry.kind in ("real", "integer") or entry.bounds:
        return False
    if known := [one for one in (*(entry.categories or ()), *column.encoded) if pd.notna(one)]:
        return any(isinstance(one, str) for one in known)
    if entry.kind != "category":
        return "zeros" in column.as_written
    cells = set(column.cells.dropna())
    codes = [cell for cell in cells if _CODE.fullmatch(cell)]
    if column.models.each:
        return bool(codes)
    # A module only gets their order, which is that of the numbers unless two codes are one number.
    return len({cell.lstrip("0") for cell in cells}) < len(cells)
