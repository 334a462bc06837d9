"""From labels as users give them (indices, names or a matrix) to `Labels` and label matrices."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import BenchError, suggest
from .arrays import as_array
from .labels import UNKNOWN, Labels

MAX_CLASSES = 100_000
MAX_LABEL_CELLS = 2_000_000_000
"""Samples times labels in one split, a byte each. ImageNet's training set has 1.3 billion."""

_FEW_CELLS = 10_000_000


def label_names(labels: Any, where: str = "labels") -> tuple[str, ...]:
    array = as_array(list(labels) if isinstance(labels, dict) else labels, "labels")
    if array.ndim != 1:
        raise BenchError("labels must be a list with one name for each of the model's outputs.")
    names = tuple(array.astype(str).tolist())
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BenchError(f"{where} has '{repeated[0]}' twice. Give each output its own name.")
    return names


def as_target(values: Any, name: str) -> np.ndarray:
    """Class names [N], class indices [N], or a matrix [N, labels] of 1, 0 and −1."""
    y = as_array(values, name)
    if y.ndim not in (1, 2) or y.size == 0:
        raise BenchError(
            f"{name} has the shape {y.shape}. Give class indices [N], or a matrix [N, labels]."
        )
    if y.dtype.kind not in "fiub":
        return y.astype(str).reshape(-1)
    y = y.astype(np.float64)
    if y.ndim == 2 and y.shape[1] == 1 and y.max() > 1:
        y = y[:, 0]
    if y.ndim == 2:
        bad = ~np.isin(y, (1, 0, UNKNOWN))
        expected = "A label matrix holds 1, 0, and -1 for unknown. Round soft labels."
    else:
        bad = ~((y == y.round()) & (y >= UNKNOWN) & (y < MAX_CLASSES))
        expected = f"Class indices are whole numbers from 0 to {MAX_CLASSES - 1}."
    if bad.any():
        place = np.argwhere(bad)[0]
        raise BenchError(f"{name}{place.tolist()} is {y[tuple(place)]:g}. {expected}")
    return y.astype(np.int8 if y.ndim == 2 else np.int64)


def implied_names(targets: Sequence[np.ndarray]) -> tuple[str, ...]:
    """The class names seen, sorted as torchvision sorts class folders, or else numbers."""
    if named := [y for y in targets if y.dtype.kind == "U"]:
        return tuple(sorted(set(np.concatenate(named).tolist())))
    widths = [y.shape[1] for y in targets if y.ndim == 2]
    return tuple(map(str, range(widths[0] if widths else _class_count(np.concatenate(targets)))))


def _class_count(indices: np.ndarray) -> int:
    """The number of classes. Refuses a code such as 99999 before allocating for it."""
    seen = np.unique(indices.clip(0))
    gaps = np.flatnonzero(seen[1:] > 2 * seen[:-1] + 1000)
    if len(gaps) and len(indices) * int(seen[-1]) > _FEW_CELLS:
        stray, below = seen[gaps[-1] + 1], seen[gaps[-1]]
        raise BenchError(
            f"The class {stray} (first in row {(indices == stray).argmax()}) is far above the next "
            f"one, {below}. Mend or remove such rows. If the model has that many outputs, name "
            "them all in labels or outputs.txt."
        )
    return max(2, int(seen[-1]) + 1)


def is_signed(test: np.ndarray, targets: Iterable[np.ndarray]) -> bool:
    """Whether there are two classes, −1 and 1. A test sample's class cannot be unknown."""
    plain = all(y.ndim == 1 and y.dtype.kind == "i" and (abs(y) == 1).all() for y in targets)
    return plain and bool((test == -1).any())


def main_indices(main: Any, names: Sequence[str]) -> tuple[int, ...]:
    """From indices, names or a mask. All the labels, if it is None."""
    if main is None:
        return tuple(range(len(names)))
    array = as_array(main, "main").reshape(-1)
    if array.dtype.kind == "b":
        return tuple(np.flatnonzero(array).tolist())
    if array.dtype.kind not in "fiu":
        return tuple(positions(array.astype(str), names, "main").tolist())
    if not (array % 1 == 0).all():
        raise BenchError(f"main must hold the indices of the main labels, not {array.tolist()}.")
    return tuple(int(index) for index in array)


def as_matrix(y: np.ndarray, name: str, labels: Labels) -> Tensor:
    """[N, labels]. A class index counts among the main labels, and leaves the others unknown."""
    if len(y) * len(labels.names) > MAX_LABEL_CELLS:
        raise BenchError(
            f"{name} has {len(y):,} samples of {len(labels.names):,} labels, over the limit of "
            f"{MAX_LABEL_CELLS:,} for their product. Check that these are the classes, or give "
            "fewer samples."
        )
    if y.ndim == 2:
        if y.shape[1] != len(labels.names):
            raise BenchError(
                f"{name} has {y.shape[1]} columns, but there are {len(labels.names)} labels. "
                "Give one column for each, or class indices of shape [N]."
            )
        return torch.from_numpy(y)
    main = torch.tensor(labels.main)
    if y.dtype.kind == "U":
        y = positions(y, [labels.names[index] for index in labels.main], name)
    elif labels.main != tuple(range(len(main))):
        raise BenchError(
            f"Class indices in {name} are ambiguous unless the main labels come first and in "
            "order. Give a label matrix."
        )
    if y.max() >= len(main):
        raise BenchError(
            f"{name} has the class {y.max()}, but the {len(main)} classes are numbered from 0. "
            "Name every class in labels, and subtract 1 if yours start at 1."
        )
    classes = torch.from_numpy(y)
    rows = (classes != UNKNOWN).nonzero()
    matrix = torch.full((len(y), len(labels.names)), UNKNOWN, dtype=torch.int8)
    matrix[rows, main] = 0
    matrix[rows, main[classes[rows]]] = 1
    return matrix


def positions(given: np.ndarray, names: Sequence[str], where: str) -> np.ndarray:
    position = {name: index for index, name in enumerate(names)}
    if strange := sorted(set(given.tolist()) - set(position)):
        raise BenchError(f"'{strange[0]}' in {where} is not a label. {suggest(strange[0], names)}")
    return np.array([position[name] for name in given.tolist()], np.int64)
