"""Reads a CSV file or a workbook as text, whatever its encoding, separator and preamble."""

import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import BenchError, describe

CSV_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_WORKBOOK = ".xlsx"
TABLE_SUFFIXES = (*CSV_SUFFIXES, _WORKBOOK, ".txt")
"""Excel saves UTF-16 as `.txt`."""
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""In order of preference: almost any bytes are valid cp1252."""
_SEPARATORS = ",;\t|"
_INDEX_TITLE = re.compile(r"Unnamed: \d+(\.\d+)*")
"""What pandas calls its own index once it has saved it and read it back."""

Row = tuple[int, list[str]]
"""A line number and its cells."""
IsHeader = Callable[[list[str]], bool]


class Sheet(NamedTuple):
    header: list[str]
    rows: list[Row]
    separator: str | None
    """None in a workbook."""


def is_spreadsheet(path: Path) -> bool:
    return path.name.lower().endswith(TABLE_SUFFIXES)


def lines_of(path: Path) -> list[str]:
    """The lines of a text file, which may be compressed."""
    from charset_normalizer import from_bytes

    content = path.read_bytes()
    if path.suffix.lower() == ".gz":
        try:
            content = gzip.decompress(content)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BenchError(
                f"{path} is no whole gzip file ({describe(error)}). Compress or fetch it again."
            ) from error
    # The library's own ranking is made for prose, and takes some UTF-8 tables for cp1252.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    text = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if text is None or "\0" in str(text):
        raise BenchError(f"{path} is not text in UTF-8, UTF-16 or cp1252. Save it as UTF-8.")
    return io.StringIO(str(text), newline=None).readlines()


def read_sheet(path: Path, is_header: IsHeader) -> Sheet | None:
    """The first line that is a header, and the rows below it. None if no line is.

    Every cell is text, stripped and otherwise as saved. pandas' index column has the title "".
    """
    try:
        if path.suffix.lower() == _WORKBOOK:
            rows, separator = _workbook_from_header(path, is_header), None
        else:
            rows, separator = _csv_from_header(path, is_header)
    except csv.Error as error:
        raise BenchError(f"{path} is not valid CSV ({error}). Check its quotes.") from error
    if not rows:
        return None
    (_, titles), *below = rows
    # An index is a column after all if the caller asks for it by name.
    header = [
        "" if _INDEX_TITLE.fullmatch(title) and not is_header([title]) else title
        for title in titles
    ]
    return Sheet(header, _samples(path, titles, below), separator)


def _stripped(cells: Iterable[object]) -> list[str]:
    return [str(cell).strip() for cell in cells]


def _csv_from_header(path: Path, is_header: IsHeader) -> tuple[list[Row], str | None]:
    """The lines from the header on, and the separator that makes it a header."""
    lines = lines_of(path)
    for start, line in enumerate(lines):
        for separator in _SEPARATORS:
            titles = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if len(titles) > 1 and is_header(_stripped(titles)):
                reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
                return [(start + reader.line_num, _stripped(cells)) for cells in reader], separator
    return [], None


def _workbook_from_header(path: Path, is_header: IsHeader) -> list[Row]:
    """Other sheets, such as notes, are left alone unless they have such a header too."""
    sheets = {name: _from_header(rows, is_header) for name, rows in _sheets(path).items()}
    found = [name for name, rows in sheets.items() if rows]
    if len(found) > 1:
        names = ", ".join(f"'{name}'" for name in found)
        raise BenchError(
            f"{path} has {len(found)} sheets with data: {names}. Save the one with the samples "
            "as a file of its own, and give that to --data."
        )
    return sheets[found[0]] if found else []


def _from_header(rows: list[Row], is_header: IsHeader) -> list[Row]:
    for start, (_, titles) in enumerate(rows):
        if sum(map(bool, titles)) > 1 and is_header(titles):
            return rows[start:]
    return []


def _sheets(path: Path) -> dict[str, list[Row]]:
    import pandas as pd
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise BenchError(
            f"{path} is no whole workbook ({describe(error)}). Save it again, without a password."
        ) from error
    return {
        name: list(enumerate(map(_stripped, sheet.to_numpy()), start=1))
        for name, sheet in sheets.items()
    }


def _samples(path: Path, titles: list[str], rows: list[Row]) -> list[Row]:
    """The data lines, without empty ones and without headers repeated by joining files."""
    width = max(place for place, title in enumerate(titles) if title) + 1
    samples = [(line, cells) for line, cells in rows if any(cells) and cells != titles]
    for line, cells in samples:
        if len(cells) < width or any(cells[len(titles) :]):
            raise BenchError(
                f"{path}, line {line}: {len(cells)} cells, but the header has {width}. "
                "Mend or remove that line."
            )
    if not samples:
        raise BenchError(f"{path} has no rows below its header. Add one for each sample.")
    return samples
