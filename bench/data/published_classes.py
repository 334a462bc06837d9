"""Finds the output of a published model that each of the user's classes stands for."""

from collections import defaultdict
from difflib import get_close_matches

import numpy as np

from ..errors import BenchError
from ..knowledge.label_lookup import folded
from .labels import UNKNOWN
from .model_card import ModelCard

_OFFERED = 5


def can_be_outputs(targets: list[np.ndarray], card: ModelCard) -> bool:
    """Whether the classes can be matched now. Indices from 1 to N, or too high, must wait."""
    numbers = all(names[0].isdecimal() for names in card.labels)
    indices = [y for y in targets if y.ndim == 1 and y.dtype.kind == "i"]
    return len(card.labels) > 1 and (numbers or all(y.max() < len(card.labels) for y in indices))


def as_outputs(
    target: np.ndarray, columns: tuple[str, ...], card: ModelCard, where: str, advice: str
) -> np.ndarray:
    """Classes [N] as the model's indices, or a matrix of `columns` as one of its outputs."""
    outputs = _Outputs(card, where, advice)
    if target.ndim == 2:
        places = [outputs.find(name) for name in columns]
        if twice := [n for n, at in zip(columns, places, strict=True) if places.count(at) > 1]:
            raise BenchError(f"'{twice[0]}' and '{twice[1]}' in {where} are one label. Keep one.")
        matrix = np.full((len(target), len(card.labels)), UNKNOWN, np.int8)
        matrix[:, places] = target
        return matrix
    classes, rows = np.unique(target, return_inverse=True)
    # A model may have numbers as its labels, sorted as text.
    if target.dtype.kind == "i" and not all(names[0].isdecimal() for names in card.labels):
        return target
    places = [UNKNOWN if name == UNKNOWN else outputs.find(str(name)) for name in classes.tolist()]
    return np.array(places, np.int64)[rows]


class _Outputs:
    def __init__(self, card: ModelCard, where: str, advice: str) -> None:
        self.labels, self.where, self.advice = card.labels, where, advice
        self.by_name: dict[str, list[int]] = defaultdict(list)
        for output, names in enumerate(card.labels):
            for name in set(map(_key, names)):
                self.by_name[name].append(output)

    def find(self, name: str) -> int:
        found = self.by_name.get(_key(name), [])
        if len(found) > 1:
            choices = " or ".join(
                f"'{self.labels[at][0]}' ({max(self.labels[at], key=len)})" for at in found
            )
            raise BenchError(
                f"The class '{name}' in {self.where} could be the model's {choices}. "
                "Rename it to one of these."
            )
        if not found:
            raise BenchError(
                f"The class '{name}' in {self.where} is none of the model's {len(self.labels):,} "
                f"labels. The nearest are {', '.join(self._nearest(_key(name)))}. "
                f"Rename it, or {self.advice}."
            )
        return found[0]

    def _nearest(self, key: str) -> list[str]:
        """The closest class name. One that contains the other, as `king penguin`, is preferred."""
        holding = sorted((name for name in self.by_name if f"_{key}_" in f"_{name}_"), key=len)
        near = holding or get_close_matches(key, self.by_name, _OFFERED)
        near = near or get_close_matches(key, self.by_name, _OFFERED, cutoff=0)
        shown = dict.fromkeys(f"'{self.labels[at][0]}'" for n in near for at in self.by_name[n])
        return list(shown)[:_OFFERED]


def _key(name: str) -> str:
    return folded(name.lstrip("0") or "0" if name.isdecimal() else name)
