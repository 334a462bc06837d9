"""A cell of the table: one figure, sample by sample."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..search.judge.verdict import OUTCOMES
from .manifest import ANSWERED, CERTIFIED, CLEAN, WORST_CASE, RowInfo
from .statistics import median

OK, NOT_APPLICABLE, ERROR = "ok", "n/a", "error"
OPEN = "open"
"""In a certified cell: neither evaded nor certified."""
UNFINISHED = "it has not finished; run the same command again"


class Key(NamedTuple):
    model: str
    defense: str
    threat: str
    attack: str
    eps: float


def clean_key(row: RowInfo) -> Key:
    return Key(row.model, row.defense, "none", CLEAN, 0.0)


def headline_key(row: RowInfo, eps: float) -> Key:
    return Key(row.model, row.defense, "all", WORST_CASE, eps)


def answered_key(row: RowInfo, eps: float) -> Key:
    return Key(row.model, row.defense, "all", ANSWERED, eps)


def certified_key(row: RowInfo, eps: float) -> Key:
    return Key(row.model, row.defense, "all", CERTIFIED, eps)


@dataclass(frozen=True)
class Cell:
    """One figure, sample by sample in the order of the test data."""

    key: Key
    status: str
    note: str = ""
    """Why there is no figure, or why its attack was cut short."""
    records: pd.DataFrame = field(default_factory=pd.DataFrame)
    outcome: np.ndarray = field(default_factory=lambda: np.empty(0, str))
    """The most frequent one."""
    chances: dict[str, np.ndarray] = field(default_factory=lambda: certainly(np.empty(0, str)))
    """Each outcome's share of the draws: 0 or 1 in a deterministic row."""
    draw_error: float = 0.0
    """The standard error that those draws give the accuracy, in points."""
    distances: np.ndarray | None = None
    """At an infinite ε: how far each sample holds. 0 unless it is correct when clean."""
    forward: int = 0
    backward: int = 0
    seconds: float = 0.0

    @property
    def credit(self) -> np.ndarray:
        """What each sample adds to the accuracy."""
        rejection_is_safe = self.key.eps > 0 and self.key.threat != "all"
        return 1 - self.chances["evaded"] if rejection_is_safe else self.chances["correct"]

    @property
    def counted(self) -> np.ndarray:
        return self.credit > 0.5

    @property
    def accuracy(self) -> float:
        return 100 * float(self.credit.mean()) if self.status == OK else np.nan

    @property
    def median(self) -> float:
        return np.nan if self.distances is None else median(self.distances)


def chances_of(correct: np.ndarray, rejected: np.ndarray) -> dict[str, np.ndarray]:
    shares = {"correct": correct, "rejected": rejected, "evaded": 1 - correct - rejected}
    # Rounding can leave −0, which a baseline would write with its sign.
    return {name: abs(share.round(12).clip(0, 1)) for name, share in shares.items()}


def certainly(outcome: np.ndarray) -> dict[str, np.ndarray]:
    """The chances of outcomes that never vary."""
    return {name: (outcome == name).astype(float) for name in OUTCOMES}


def of_row(table: pd.DataFrame, row: RowInfo) -> pd.DataFrame:
    return table[(table["model"] == row.model) & (table["defense"] == row.defense)]
