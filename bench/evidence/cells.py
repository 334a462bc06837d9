"""The table's cells: an attack's from its records, the worst case from the evidence."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .manifest import CERTIFIED, CLEAN, THREATS, WORST_CASE, Manifest, RowInfo
from .samples import chance_column, worst_outcomes

OK, NOT_APPLICABLE, ERROR = "ok", "n/a", "error"
_UNFINISHED = "it has not finished; run the same command again"
OPEN = "open"
"""In a certified cell: neither evaded nor certified."""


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


def certified_key(row: RowInfo, eps: float) -> Key:
    return Key(row.model, row.defense, "all", CERTIFIED, eps)


@dataclass(frozen=True)
class Cell:
    """One figure, sample by sample in the order of their rows in the test data."""

    key: Key
    status: str
    note: str = ""
    """Why there is no figure."""
    records: pd.DataFrame = field(default_factory=pd.DataFrame)
    outcome: np.ndarray = field(default_factory=lambda: np.empty(0, str))
    """For a randomised row, the most frequent one."""
    chances: dict[str, np.ndarray] | None = None
    """For a randomised row, each outcome's share of the draws."""
    draw_error: float = 0.0
    """The standard error that those draws give the accuracy, in points."""
    forward: int = 0
    backward: int = 0
    seconds: float = 0.0

    def share(self, outcome: str) -> np.ndarray:
        """For each sample 1 or 0 or, in a randomised row, the chance of that outcome."""
        return (self.outcome == outcome) * 1.0 if self.chances is None else self.chances[outcome]

    @property
    def credit(self) -> np.ndarray:
        """What each sample adds to the accuracy."""
        rejection_is_safe = self.key.eps > 0 and self.key.threat != "all"
        return 1 - self.share("evaded") if rejection_is_safe else self.share("correct")

    @property
    def counted(self) -> np.ndarray:
        return self.credit > 0.5

    @property
    def accuracy(self) -> float:
        return 100 * float(self.credit.mean()) if self.status == OK else np.nan


def chances_of(correct: np.ndarray, rejected: np.ndarray) -> dict[str, np.ndarray]:
    shares = {"correct": correct, "rejected": rejected, "evaded": 1 - correct - rejected}
    return {name: share.round(12).clip(0, 1) for name, share in shares.items()}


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
            if manifest.certifiers:
                why_not = {name: reasons.get(("all", name)) for name in manifest.certifiers}
                cell = _certified(
                    certified_key(row, eps), clean, of_row(evidence, row), own, why_not
                )
                cells[cell.key] = cell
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
        return Cell(key, ERROR, _UNFINISHED)
    records = records.sort_values("index")
    rejected, evaded = (records[f"{name}_share"].to_numpy() for name in ("rejected", "evaded"))
    return Cell(
        key,
        OK,
        records=records,
        draw_error=100 * float(records["draw_error"].fillna(0).mean()),
        chances=None if np.isnan(evaded).any() else chances_of(1 - rejected - evaded, rejected),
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
    attacked = (records["eps"] <= eps) & (records["threat"] != "all")
    if len(errors := records.loc[attacked, "error"].dropna()):
        return f"an example for this row failed: {errors.iloc[0]}"
    thorough = {attack.name for attack in manifest.attacks if attack.thorough}
    if not any(
        cell.key.attack in thorough and cell.key.threat == "white-box" and cell.status == OK
        for cell in cells
    ):
        return f"it needs a thorough attack, such as --attack {WORST_CASE}, white-box"
    return ""


def _headline(key: Key, clean: Cell, attacked: list[Cell], evidence: pd.DataFrame) -> Cell:
    chances = None
    if clean.chances is not None:
        correct, unattacked = (evidence[chance_column(eps)].to_numpy() for eps in (key.eps, 0))
        chances = chances_of(correct, np.where(correct == unattacked, clean.chances["rejected"], 0))
    return replace(
        clean,
        key=key,
        outcome=worst_outcomes(evidence, key.eps),
        chances=chances,
        draw_error=max(cell.draw_error for cell in (clean, *attacked)),
        forward=sum(cell.forward for cell in attacked),
        backward=sum(cell.backward for cell in attacked),
        seconds=sum(cell.seconds for cell in attacked),
    )


def _certified(
    key: Key, clean: Cell, evidence: pd.DataFrame, records: pd.DataFrame,
    why_not: dict[str, str | None],
) -> Cell:  # fmt: skip
    """`why_not` has each certifier's reason for being left out of the plan, if it was."""
    if clean.status != OK:
        return Cell(key, NOT_APPLICABLE, "a cell of this row failed")
    if crossed := int((evidence["evaded_at"] <= evidence["certified_to"]).sum()):
        note = f"{crossed} samples are both certified and evaded, which is a bug in the certifier"
        return Cell(key, ERROR, note)
    records = records[(records["threat"] == "all") & (records["eps"] == key.eps)]
    if records["error"].notna().any():
        return Cell(key, ERROR, str(records["error"].dropna().iloc[0]))
    refused = records.dropna(subset="not_applicable")
    why_not = why_not | dict(zip(refused["attack"], refused["not_applicable"], strict=True))
    if all(why_not.values()):
        return Cell(key, NOT_APPLICABLE, "; ".join(dict.fromkeys(map(str, why_not.values()))))
    outcome = worst_outcomes(evidence, key.eps)
    undecided = (outcome == "correct") & ~(evidence["certified_to"].fillna(0) >= key.eps).to_numpy()
    for name in (name for name, reason in why_not.items() if not reason):
        if not evidence["index"][undecided].isin(records["index"][records["attack"] == name]).all():
            return Cell(key, ERROR, _UNFINISHED)
    seconds = float(records["seconds"].sum())
    return Cell(key, OK, outcome=np.where(undecided, OPEN, outcome), seconds=seconds)
