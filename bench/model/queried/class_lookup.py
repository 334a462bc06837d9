"""Finds the classes that a model answers with among the data's labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import BenchError, first_few

OTHER = -1
"""The position of a class that the data does not have."""


@dataclass(frozen=True)
class ClassLookup:
    """A class is a label's name or, where the labels are not numbers themselves, its position."""

    names: tuple[str, ...]
    allows_others: bool

    def positions(self, classes: np.ndarray) -> np.ndarray:
        """Like `classes`."""
        distinct, places = np.unique(classes, return_inverse=True)
        found = [self._checked(value) for value in distinct.tolist()]
        return np.array(found, int)[places].reshape(classes.shape)

    def known(self, classes: np.ndarray) -> np.ndarray:
        found = [self.position(value) != OTHER for value in classes.ravel().tolist()]
        return np.array(found, bool).reshape(classes.shape)

    def position(self, value: Any) -> int:
        name = _name_of(value)
        if name in self._by_name:
            return self._by_name[name]
        if not name.isdecimal():
            return self._by_folded.get(_folded(name), OTHER)
        by_position = not self._are_numbers and int(name) < len(self.names)
        return int(name) if by_position else OTHER

    def _checked(self, value: Any) -> int:
        if (position := self.position(value)) != OTHER:
            return position
        name, labels = _name_of(value), first_few(self.names, 6)
        answers = f"The model answers {name!r}, which is not among the data's labels ({labels})."
        if name in ("", "nan") or name.startswith("-"):
            raise BenchError(
                f"{answers} If that rejects the input, return bench.Output(answers, margin) with "
                "a margin above 0 instead."
            )
        if not self.allows_others:
            raise BenchError(f"{answers} List all of its classes in `labels` or outputs.txt.")
        return OTHER

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def _by_folded(self) -> dict[str, int]:
        folded = [_folded(name) for name in self.names]
        return {name: at for at, name in enumerate(folded) if folded.count(name) == 1}

    @cached_property
    def _are_numbers(self) -> bool:
        return all(name.removeprefix("-").isdecimal() for name in self.names)


def _name_of(value: Any) -> str:
    """As the same value in `y` is named: 1, 1.0 and True are one class."""
    if isinstance(value, str):
        return value
    return str(int(value)) if np.isfinite(value) and value % 1 == 0 else str(value)


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
