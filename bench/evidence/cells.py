"""The table's cells: an attack's from its records, the worst case from the evidence."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .manifest import CLEAN, THREATS, WORST_CASE, Manifest, RowInfo
from .samples import worst_outcomes

OK, NOT_APPLICABLE, ERROR = "ok", "n/a", "error"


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


@dataclass(frozen=True)
class Cell:
    """One figure, sample by sample in the order of their rows in the test data."""

    key: Key
    status: str
    note: str = ""
    """Why there is no figure."""
    records: pd.DataFrame = field(default_factory=pd.DataFrame)
    outcome: np.ndarray = field(default_factory=lambda: np.empty(0, str))
    forward: int = 0
    backward: int = 0
    seconds: float = 0.0

    @property
    def counted(self) -> np.ndarray:
        """The samples that count towards the accuracy."""
        rejection_is_safe = self.key.eps > 0 and self.key.threat != "all"
        return self.outcome != "evaded" if rejection_is_safe else self.outcome == "correct"

    @property
    def accuracy(self) -> float:
        return 100 * float(self.counted.mean()) if self.status == OK else np.nan


def cells_of(records: pd.DataFrame, evidence: pd.DataFrame, manifest: Manifest) -> dict[Key, Cell]:
    """Every cell of the run, in the table's order. An attack without a column has one too."""
    samples = manifest.protocol["samples"]
    cells = {}
    for row in manifest.rows:
        its_records = of_row(records, row)
        own = its_records[~its_records["shared"]]
        groups = dict(iter(own.groupby(["threat", "attack", "eps"], observed=True)))
        reasons = {
            (skip.threat, skip.attack): skip.reason
            for skip in manifest.skipped
            if (skip.model, skip.defense) == (row.model, row.defense)
        }
        clean = _cell(clean_key(row), groups.get(clean_key(row)[2:]), samples)
        cells[clean.key] = clean
        for eps in manifest.eps:
            attacked = [
                Cell(key, NOT_APPLICABLE, reasons[key[2:4]])
                if key[2:4] in reasons
                else _cell(key, groups.get(key[2:]), samples)
                for key in _attack_keys(row, eps, manifest)
            ]
            key = headline_key(row, eps)
            if note := _why_no_headline(eps, [clean, *attacked], its_records, manifest):
                headline = Cell(key, NOT_APPLICABLE, note)
            else:
                headline = _headline(key, clean, attacked, of_row(evidence, row))
            cells |= {cell.key: cell for cell in (*attacked, headline)}
    return cells


def of_row(table: pd.DataFrame, row: RowInfo) -> pd.DataFrame:
    return table[(table["model"] == row.model) & (table["defense"] == row.defense)]


def _attack_keys(row: RowInfo, eps: float, manifest: Manifest) -> Iterator[Key]:
    for threat in THREATS:
        for attack in manifest.attacks:
            if threat in attack.threats:
                yield Key(row.model, row.defense, threat, attack.name, eps)


def _cell(key: Key, records: pd.DataFrame | None, samples: int) -> Cell:
    if records is not None and records["error"].notna().any():
        return Cell(key, ERROR, str(records["error"].dropna().iloc[0]))
    if records is None or len(records) != samples:
        return Cell(key, ERROR, "it has not finished; run the same command again")
    records = records.sort_values("index")
    return Cell(
        key,
        OK,
        records=records,
        outcome=records["outcome"].to_numpy(str),
        forward=int(records["forward"].sum()),
        backward=int(records["backward"].sum()),
        seconds=float(records["seconds"].sum()),
    )


def _why_no_headline(
    eps: float, cells: list[Cell], records: pd.DataFrame, manifest: Manifest
) -> str:
    if any(cell.status == ERROR for cell in cells):
        return "a cell of this row failed"
    if len(errors := records.loc[records["eps"] <= eps, "error"].dropna()):
        return f"an example for this row failed: {errors.iloc[0]}"
    thorough = {attack.name for attack in manifest.attacks if attack.thorough}
    if not any(
        cell.key.attack in thorough and cell.key.threat == "white-box" and cell.status == OK
        for cell in cells
    ):
        return f"it needs a thorough attack, such as --attack {WORST_CASE}, white-box"
    return ""


def _headline(key: Key, clean: Cell, attacked: list[Cell], evidence: pd.DataFrame) -> Cell:
    return replace(
        clean,
        key=key,
        outcome=worst_outcomes(evidence, key.eps),
        forward=sum(cell.forward for cell in attacked),
        backward=sum(cell.backward for cell in attacked),
        seconds=sum(cell.seconds for cell in attacked),
    )
