"""The labels of an `.npz` or CSV file, which need not have inputs."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np
import torch
from torch import Tensor

from ..errors import BenchError, describe
from .images.files import is_image
from .images.label_file import MISSING, NEEDS_FEATURES
from .label_matrices import as_matrix, as_target, implied_names, label_names, main_indices
from .labels import UNKNOWN, Labels
from .spreadsheets import is_spreadsheet, read_sheet

_SPLITS = {"y_train": "train", "y_val": "val", "y": "test", "y_test": "test"}
_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0} | dict.fromkeys(MISSING - {"-"}, UNKNOWN)


def read_labels_alone(path: Path) -> tuple[Labels, dict[str, Tensor]] | None:
    """The labels' meaning, and a matrix for each split. None if it needs another reader."""
    is_npz = path.suffix.lower() == ".npz"
    if not (path.is_file() and (is_npz or is_spreadsheet(path))):
        return None
    arrays = _npz_arrays(path) if is_npz else _sheet_arrays(path)
    if arrays is None:
        return None
    targets = {key: as_target(arrays[key], key) for key in _SPLITS if key in arrays}
    if not targets:
        raise BenchError(f"{path} has no array 'y'. Save it with numpy.savez(FILE, y=...).")
    if "labels" in arrays:
        names = label_names(arrays["labels"], str(path))
    else:
        names = implied_names(list(targets.values()))
    layout = Labels(names, main_indices(arrays.get("main"), names), exclusive=False)
    splits = {_SPLITS[key]: as_matrix(y, key, layout) for key, y in targets.items()}
    if not any((y == 0).any() for y in splits.values()):
        raise BenchError(
            f"The labels in {path} hold no 0, and an empty cell or -1 means unknown. "
            "Write 0 where a label does not hold."
        )
    on = (layout.of_main([*splits.values()][-1]) == 1).sum(1, dtype=torch.int32)
    exclusive = bool(np.all(arrays.get("exclusive", bool((on == 1).all()))))
    return Labels(names, layout.main, exclusive and len(layout.main) > 1), splits


def _npz_arrays(path: Path) -> dict[str, np.ndarray]:
    keys = (*_SPLITS, "labels", "main", "exclusive")
    try:
        with path.open("rb") as zipped, np.lib.npyio.NpzFile(zipped, allow_pickle=False) as file:
            return {name.lower(): file[name] for name in file if name.lower() in keys}
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
        *(ValueError, SyntaxError, TokenError, MemoryError),
    ) as error:
        raise BenchError(
            f"{path} cannot be read ({describe(error)}). Save it with numpy.savez(FILE, y=...), "
            "and names as array.astype(str)."
        ) from error


def _sheet_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """None for a list of images."""
    sheet = read_sheet(path, _is_header)
    if sheet is None:
        raise BenchError(
            f"{path} has no header. Start it with the labels' names, as in cat,animal."
        )
    if any(is_image(Path(cell)) for cell in sheet.rows[0][1]):
        return None
    # A column without a title is the index that pandas writes.
    titled = [at for at, title in enumerate(sheet.header) if title]
    y = np.empty((len(sheet.rows), len(titled)), np.int8)
    marks: dict[str, int | None] = {}
    for row, (line, cells) in enumerate(sheet.rows):
        values = [cells[at] for at in titled]
        marks |= {cell: _mark(cell) for cell in set(values) - marks.keys()}
        if None in (read := [marks[cell] for cell in values]):
            at = titled[read.index(None)]
            raise BenchError(
                f"{path}, line {line}: '{cells[at]}' under '{sheet.header[at]}' is not 1, 0, or "
                f"empty for unknown. Remove that column if it is no label. {NEEDS_FEATURES}"
            )
        y[row] = np.array(read)
    return {"y": y, "labels": np.array(sheet.header)[titled]}


def _is_header(titles: list[str]) -> bool:
    return sum(map(bool, titles)) > 1 and None in map(_mark, titles)


def _mark(cell: str) -> int | None:
    try:
        number = float(_WORDS.get(cell.casefold(), cell.replace(",", ".").replace("−", "-")))
    except ValueError:
        return None
    return int(number) if number in (1, 0, UNKNOWN) else None
