"""Reads the file that lists a model's classes, where their order is not the sorted one."""

from pathlib import Path

import numpy as np

from ..label_matrices import label_names, positions
from ..spreadsheets import lines_of

ORDER_FILE = "outputs.txt"


def listed_outputs(path: Path) -> tuple[str, ...]:
    lines = [line.strip() for line in lines_of(path)]
    return label_names([line for line in lines if line], str(path))


def in_listed_order(
    path: Path, target: np.ndarray, names: tuple[str, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """`target` and the labels' `names`, for a model whose outputs `path` names, one a line."""
    listed = listed_outputs(path)
    where = f"the data, by {path},"
    if target.ndim == 2:
        matrix = np.full((len(target), len(listed)), -1, np.int8)
        matrix[:, positions(np.array(names), listed, where)] = target
        return matrix, listed
    if target.dtype.kind == "U":
        return positions(target, listed, where), listed
    if all(name.isdecimal() for name in listed):
        numbers = [name.lstrip("0") or "0" for name in listed]
        return positions(target.astype(str), numbers, where), listed
    return target, listed
