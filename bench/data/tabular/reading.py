"""A table of features from a CSV or parquet file."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ...errors import BenchError, describe
from ...knowledge.names import LabelIndex, folded
from ..dataset import Dataset
from ..table import SPLITS, classes_of, header_and_rows
from .features_file import read_features
from .frames import dataset_from_frames

_PARQUET = (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", *_PARQUET)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_feature_table(path: Path, features: Path) -> Dataset:
    """A column `split` may say which rows are for training and validation."""
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise BenchError(f"--features describes a table, but {path} is no .csv or .parquet file.")
    file, source = read_features(features)
    if not file.label:
        raise BenchError(f'{source} names no label. Add a first line such as label = "granted".')
    if path.suffix.lower() in _PARQUET:
        table = _parquet(path)
    else:
        named = {folded(name) for name in (*file.label, *file.features)}
        words = {
            folded(name)
            for name, said in file.features.items()
            if any(isinstance(one, str) for one in said.categories or ())
        }
        table = _csv(path, file.label, named, words)
    at = LabelIndex(list(map(str, table.columns))).find("split")
    if at is None or "split" in map(folded, (*file.label, *file.features, *file.ignore)):
        return dataset_from_frames(table, features=features)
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
    return dataset_from_frames(
        parts["test"], features=features, x_val=parts.get("val"), x_train=parts.get("train")
    )


def _parquet(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise BenchError(f"{path} is no whole parquet file ({describe(error)}).") from None
    return table.reset_index(drop=True).rename_axis(f"{path}, row")


def _csv(path: Path, label: tuple[str, ...], named: set[str], words: set[str]) -> pd.DataFrame:
    """`named` are columns that tell the header, and `words` those that stay text."""
    found = header_and_rows(path, lambda titles: bool(named & set(map(folded, titles))))
    if found is None:
        raise BenchError(
            f"{path} has no header with the column '{label[0]}'. Start it with a line that names "
            "the label and the features."
        )
    header, rows = found
    lines = pd.Index([line for line, _ in rows], name=f"{path}, line")
    columns = []
    # A column without a title is the index that pandas writes.
    for place, title in ((place, title) for place, title in enumerate(header) if title):
        cells = pd.Series([cells[place] for _, cells in rows], lines, object, title)
        cells = cells.str.normalize("NFC")
        column = cells if folded(title) in words else _typed(cells)
        if (folded(title),) == tuple(map(folded, label)) and column.dtype == object:
            column = pd.Series(classes_of(path, rows, place), lines, name=title)
        columns.append(column)
    return pd.concat(columns, axis=1)


def _typed(cells: pd.Series) -> pd.Series:
    """Truth values or numbers, if all are. 1,234 could be either of two numbers, so it is none."""
    if cells.str.lower().isin(["true", "false"]).all():
        return cells.str.lower() == "true"
    plain = cells.str.replace("−", "-")
    commas = plain[plain.str.fullmatch(_DECIMAL_COMMA)]
    if (
        not commas.str.fullmatch(_THOUSANDS).all()
        and not plain.str.contains(".", regex=False).any()
    ):
        plain = plain.str.replace(",", ".")
    try:
        return plain.mask(plain == "", "nan").astype(float)
    except ValueError:
        return cells
