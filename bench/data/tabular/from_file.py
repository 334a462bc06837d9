"""Reads tabular data from a CSV file, a workbook or a parquet file."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from ...errors import BenchError, describe
from ...knowledge.label_lookup import LabelIndex, folded
from ..dataset import Dataset
from ..images.label_file import SPLITS, classes_of
from ..pipeline_schema import Schemas
from ..spreadsheets import is_spreadsheet, read_sheet
from ..user_data import SUFFIXES
from .cell_parser import Parser, shown_marks
from .features_file import FeaturesFile, read_features
from .from_frames import Given, tabular_dataset

_PARQUET = (".parquet", ".pq")


def read_feature_table(path: Path, features: Path, models: Schemas = Schemas()) -> Dataset:  # noqa: B008
    """A column `split` may say which rows are for training and validation."""
    is_parquet = path.suffix.lower() in _PARQUET
    if not (is_parquet or is_spreadsheet(path)) or path.is_dir():
        raise BenchError(
            f"--features describes a table, but {path} is no .csv, .xlsx or .parquet file."
        )
    file, source = read_features(features)
    if not file.label:
        raise BenchError(f'{source} names no label. Add a first line such as label = "granted".')
    table, parser = (_parquet(path), None) if is_parquet else _text(path, file, models)
    return tabular_dataset(_splits(path, table, file), features, {}, models, parser)


def _splits(path: Path, table: pd.DataFrame, file: FeaturesFile) -> Given:
    at = LabelIndex(list(map(str, table.columns))).find("split")
    if at is None or "split" in map(folded, (*file.label, *file.features, *file.ignore)):
        return {"": (table, None)}
    typed = table.pop(table.columns[at])
    splits = typed.astype(str).str.casefold().map(SPLITS)
    if splits.isna().any():
        row = splits.isna().idxmax()
        raise BenchError(
            f"{table.index.name} {row}: the split '{typed[row]}' is not train, val or test."
        )
    parts = dict(iter(table.groupby(splits)))
    if "test" not in parts:
        raise BenchError(f"{path} has no test rows. Write 'test' in their column 'split'.")
    return {suffix: (parts.get(split), None) for split, suffix in SUFFIXES.items()}


def _parquet(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise BenchError(f"{path} is no whole parquet file ({describe(error)}).") from None
    return table.reset_index(drop=True).rename_axis(f"{path}, row")


def _text(path: Path, file: FeaturesFile, models: Schemas) -> tuple[pd.DataFrame, Parser]:
    """Reads the file and parses its labels. Features stay text until their types are known."""
    named = {folded(name) for name in (*file.label, *file.features)}
    found = read_sheet(path, lambda titles: bool(named & set(map(folded, titles))))
    if found is None:
        raise BenchError(
            f"{path} has no header with the column '{file.label[0]}'. Start it with a line that "
            "names the label and the features."
        )
    header, rows, separator = found
    lines = pd.Index([line for line, _ in rows], name=f"{path}, line")
    columns = {
        place: pd.Series([cells[place] for _, cells in rows], lines, object, title).str.normalize(
            "NFC"
        )
        for place, title in enumerate(header)
        if title  # a column without one is the index that pandas writes
    }
    parser = _parser(separator, file, list(columns.values()))
    for place, cells in columns.items():
        if folded(header[place]) not in map(folded, file.label):
            continue
        known = file.classes or [name for schema in models.each for name in schema.classes]
        names = [one for one in known if isinstance(one, str)]
        if not cells.isin(names).all():
            typed = parser.typed(header[place], cells, lambda at: f"{lines.name} {at.idxmax()}")
            if typed is None and len(file.label) == 1:
                classes = classes_of(path, rows, place, names, "the features file's classes")
                typed = pd.Series(classes, lines, name=header[place])
            columns[place] = cells.mask(cells == "") if typed is None else typed
    return pd.concat(list(columns.values()), axis=1), parser


def _parser(separator: str | None, file: FeaturesFile, columns: list[pd.Series]) -> Parser:
    """Reads an ambiguous number such as 1.250 with the decimal mark of the file's others."""
    described = file.features.items()
    words = [name for name, entry in described if entry.kind == "category" or entry.categories]
    unused = set(map(folded, (*words, *file.ignore)))
    marks = shown_marks(cells for cells in columns if folded(str(cells.name)) not in unused)
    usual = dict.fromkeys(".,", *marks) if len(marks) == 1 else {}
    if separator is None:  # a workbook's true numbers have points, whatever its text has
        usual = {",": ","} if marks == {","} else {".": "."} | usual
    elif not marks and separator == ",":
        usual = {".": "."}
    return Parser(stated=file.decimal, usual=usual)
