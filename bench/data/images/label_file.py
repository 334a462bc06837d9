"""A CSV file or workbook that gives each image its class, or a value for each label."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from unicodedata import normalize

import numpy as np

from ...errors import BenchError
from ..labels import UNKNOWN
from ..spreadsheets import Row, read_sheet
from ..unsupported import PER_PIXEL, TEXT, is_text_name
from .class_order import ORDER_FILE, listed_outputs
from .files import is_image, is_stray

_FILE_COLUMNS = {"file", "filename", "filepath", "path", "image", "imagepath", "imagename", "img"}
_CLASS_COLUMNS = {"label", "class", "classname", "category", "target"}
_BOX_COLUMNS = {"xmin", "bbox", "box", "boxes", "xcenter"}
_MARKS = {"true": 1, "yes": 1, "false": 0, "no": 0}
MISSING = frozenset({"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "none", "null"})
"""How people, R, pandas, Excel and SQL spell a missing value, case-folded."""
_NO_LABEL = MISSING - {"none", "-"}
"""The spellings of a missing label. "none" and "-" are not: they can be real classes."""
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
NEEDS_FEATURES = 'For a table of features, give --features FILE.toml, with label = "COLUMN" in it.'


@dataclass(frozen=True)
class ImageLabels:
    files: list[Path]
    y: np.ndarray
    """Class names or indices [N], or a matrix [N, labels]."""
    labels: tuple[str, ...] | None
    """The names of a matrix's columns."""
    splits: np.ndarray
    """[N] of train, val and test."""
    skipped: list[Path]
    """Files that look like samples but are not used."""


def read_label_file(path: Path) -> ImageLabels:
    found = read_sheet(path, lambda titles: bool(_FILE_COLUMNS & set(map(_key, titles))))
    if found is None:
        if read_sheet(path, lambda titles: any(map(is_text_name, titles))):
            raise BenchError(f"{path} has a column of text, and no images. {TEXT} {NEEDS_FEATURES}")
        raise BenchError(
            f"{path} has no header with a column 'file'. For images, start it with a line such as "
            f"file,label. {NEEDS_FEATURES}"
        )
    header, rows, _ = found
    keys = [_key(title) for title in header]
    file = next(place for place, key in enumerate(keys) if key in _FILE_COLUMNS)
    split = _split_column(keys, rows)
    # A column without a title is the index that pandas writes.
    columns = [place for place, title in enumerate(header) if title and place not in (file, split)]
    if not columns:
        raise BenchError(f"{path} has no labels. Add a column 'label', or one for each label.")
    named = [place for place in columns if keys[place] in _CLASS_COLUMNS]
    if len(named) > 1:
        titles = " and ".join(f"'{header[place]}'" for place in named)
        raise BenchError(f"{path} has the class columns {titles}. Keep one of them.")
    files = [_image(path, line, cells[file]) for line, cells in rows]
    _refuse_annotations(path, header, rows, named or columns, files)
    _refuse_repeats(path, rows, files)
    splits = np.array([_split(path, row, split) for row in rows])
    skipped = _unlisted(files)
    if named or len(columns) == 1:
        order = path.parent / ORDER_FILE
        listed = listed_outputs(order) if order.is_file() else ()
        classes = classes_of(path, rows, (named or columns)[0], listed, ORDER_FILE)
        return ImageLabels(files, classes, None, splits, skipped)
    marks = np.array([[_mark(path, row, place, header) for place in columns] for row in rows])
    if not (marks == 0).any():
        raise BenchError(
            f"{path} has no 0 in its label columns, and an empty cell or -1 means unknown. "
            "Write 0 where a label does not hold."
        )
    return ImageLabels(files, marks, tuple(header[place] for place in columns), splits, skipped)


def _refuse_annotations(
    path: Path, header: list[str], rows: list[Row], columns: list[int], files: list[Path]
) -> None:
    """A box beside an image's one class does no harm."""
    line, cells = rows[0]
    if masks := [cells[place] for place in columns if is_image(Path(cells[place]))]:
        raise BenchError(f"{path}, line {line}: the label {masks[0]} is a mask. {PER_PIXEL}")
    if _BOX_COLUMNS & set(map(_key, header)) and (len(columns) > 1 or len(set(files)) < len(files)):
        raise BenchError(f"{path} lists the boxes of objects. {PER_PIXEL}")


def _unlisted(files: list[Path]) -> list[Path]:
    """The other images in the folders of `files`."""
    present = {path for folder in {file.parent for file in files} for path in folder.iterdir()}
    return sorted(path for path in present - set(files) if is_image(path) and not is_stray(path))


def _key(title: str) -> str:
    return "".join(filter(str.isalnum, title.casefold()))


def _image(path: Path, line: int, name: str) -> Path:
    # macOS writes an accent as a character of its own, and other systems do not.
    spellings = (name, normalize("NFC", name), normalize("NFD", name))
    for folder, spelt in product((path.parent, path.parent / "images"), spellings):
        if (file := folder / spelt.replace("\\", "/")).is_file():
            return file
    raise BenchError(
        f"{path}, line {line}: there is no image '{name}'. Give its path from {path.parent}."
    )


def _refuse_repeats(path: Path, rows: list[Row], files: list[Path]) -> None:
    first: dict[Path, int] = {}
    for (line, _), file in zip(rows, files, strict=True):
        if first.setdefault(file, line) != line:
            raise BenchError(
                f"{path}, line {line}: {file.name} is already on line {first[file]}. "
                "Give each image one row, with a column for each label if it has several."
            )


def _split_column(keys: list[str], rows: list[Row]) -> int | None:
    """The column `split`, or else any other that holds nothing but the names of splits."""
    if "split" in keys:
        return keys.index("split")
    others = [place for place, key in enumerate(keys) if key and key not in _CLASS_COLUMNS]
    return next((p for p in others if all(row[p].casefold() in SPLITS for _, row in rows)), None)


def _split(path: Path, row: Row, column: int | None) -> str:
    line, cells = row
    name = "test" if column is None else cells[column]
    if name.casefold() not in SPLITS:
        raise BenchError(f"{path}, line {line}: the split '{name}' is not train, val or test.")
    return SPLITS[name.casefold()]


def classes_of(
    path: Path, rows: list[Row], column: int, listed: Collection[str], list_in: str
) -> np.ndarray:
    """Indices if all are numbers. Otherwise names, each in its most frequent letter case.

    A name that the user has `listed` in `list_in` is a class, even if it reads as missing.
    """
    cells = [normalize("NFC", cells[column]) for _, cells in rows]
    for (line, _), cell in zip(rows, cells, strict=True):
        if cell.casefold() in _NO_LABEL and cell not in listed:
            advice = "Add it, or drop the row."
            if cell:
                advice += f" If '{cell}' is a class, list all the classes in {list_in}."
            raise BenchError(f"{path}, line {line}: the class is missing. {advice}")
    numbers = [_number(cell) for cell in cells]
    if None not in numbers:
        return np.array(numbers)
    if any(number is not None for number in numbers):
        name, index = numbers.index(None), [number is None for number in numbers].index(False)
        raise BenchError(
            f"{path}, line {rows[name][0]} has the class name '{cells[name]}', but line "
            f"{rows[index][0]} has the index {cells[index]}. Use names or indices throughout."
        )
    spelling = {name.casefold(): name for name, _ in reversed(Counter(cells).most_common())}
    return np.array([spelling[cell.casefold()] for cell in cells])


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def _mark(path: Path, row: Row, column: int, header: list[str]) -> int:
    line, cells = row
    cell = cells[column].casefold()
    mark = UNKNOWN if cell in _NO_LABEL else _MARKS.get(cell, _number(cell))
    if mark is None or mark not in (1, 0, UNKNOWN):
        raise BenchError(
            f"{path}, line {line}: '{cells[column]}' under '{header[column]}' is not 1, 0, or "
            "empty for unknown. Remove that column if it is no label, or call it 'label' if it "
            "is the class."
        )
    return int(mark)
