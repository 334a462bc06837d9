"""Fills the table's cells: an attack's from its records, the worst case from the evidence."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np
import pandas as pd

from ..threat.ball import reach_of
from .answered import answered_cell
from .cells import (
    ERROR,
    NOT_APPLICABLE,
    OK,
    OPEN,
    UNFINISHED,
    Cell,
    Key,
    certainly,
    certified_key,
    chances_of,
    clean_key,
    headline_key,
    of_row,
)
from .crossings import crossed, crossing_fault
from .manifest import NO_DEFENSE, OTHER_KIND, THREATS, WORST_CASE, AttackInfo, Manifest, RowInfo
from .samples import chances_of_holding, held, worst_outcomes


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
        if row.defense == NO_DEFENSE and (counted := manifest.queries.get(row.model)):
            clean = replace(clean, forward=clean.forward + counted.before_attacks)
        cells[clean.key] = clean
        for eps in manifest.cell_radii:
            attacked = []
            for key, attack in _attack_keys(row, eps, manifest):
                lines = groups.get((*key[2:4], inf if attack.minimal else eps))
                if key[2:4] in reasons:
                    attacked.append(Cell(key, NOT_APPLICABLE, reasons[key[2:4]]))
                else:
                    attacked.append(_attacked(_cell(key, lines, samples), attack, clean, manifest))
            key = headline_key(row, eps)
            if note := _why_no_headline(eps, [clean, *attacked], its_records, manifest):
                headline = Cell(key, NOT_APPLICABLE, note)
            else:
                holds = chances_of_holding(its_records, eps, manifest).to_numpy()
                headline = _headline(key, clean, attacked, of_row(evidence, row), holds)
            cells |= {cell.key: cell for cell in (*attacked, headline)}
            if manifest.answer_within is not None and eps < inf:
                cell = answered_cell(row, headline, its_records, manifest)
                cells[cell.key] = cell
            if manifest.certifiers:
                why_not = {name: reasons.get(("all", name)) for name in manifest.certifiers}
                holds = chances_of_holding(its_records, eps if eps < inf else 0, manifest)
                cell = _certified(row, eps, clean, of_row(evidence, row), own, why_not, holds)
                cells[cell.key] = cell
    return cells


def _attack_keys(row: RowInfo, eps: float, manifest: Manifest) -> Iterator[tuple[Key, AttackInfo]]:
    for threat in THREATS:
        for attack in (one for one in manifest.attacks if one.goal == "evasion"):
            if threat in attack.threats and (attack.minimal or eps < inf):
                yield Key(row.model, row.defense, threat, attack.name, eps), attack


def _cell(key: Key, records: pd.DataFrame | None, samples: int) -> Cell:
    if records is not None and records["error"].notna().any():
        return Cell(key, ERROR, str(records["error"].dropna().iloc[0]))
    if records is None or len(records) != samples:
        return Cell(key, ERROR, UNFINISHED)
    cut_short = next((f"cut short: {cause}" for cause in records["cut_short"].dropna()), "")
    if cut_short and not records["forward"].any():
        return Cell(key, ERROR, "the model failed before this attack began")
    records = records.sort_values("index")
    rejected, evaded = (records[f"{name}_share"].to_numpy() for name in ("rejected", "evaded"))
    return Cell(
        key,
        OK,
        cut_short,
        records=records,
        draw_error=100 * float(records["draw_error"].mean()),
        chances=chances_of(1 - rejected - evaded, rejected),
        outcome=records["outcome"].to_numpy(str),
        forward=int(records["forward"].sum()),
        backward=int(records["backward"].sum()),
        seconds=float(records["seconds"].sum()),
    )


def _attacked(cell: Cell, attack: AttackInfo, clean: Cell, manifest: Manifest) -> Cell:
    """With the clean outcome wherever the attack's own answer does not settle the cell."""
    targeted = manifest.protocol["target"] is not None
    if cell.status != OK or not (attack.minimal or targeted):
        return cell
    if clean.status != OK:
        return Cell(cell.key, NOT_APPLICABLE, "a cell of this row failed")
    if attack.minimal:
        cell = _within_radius(cell, clean, reach_of(cell.key.eps, manifest.norm.slack))
    if not targeted:
        return cell
    # A wrong answer other than the target is no evasion, but does not mend a clean mistake.
    stands = (cell.outcome == "evaded") | (clean.outcome == "correct")
    outcome = np.where(stands, cell.outcome, clean.outcome)
    safe = 1 - np.maximum(cell.chances["evaded"], clean.chances["evaded"])
    rejected = np.maximum(cell.chances["rejected"], clean.chances["rejected"]).clip(max=safe)
    return replace(cell, outcome=outcome, chances=chances_of(safe - rejected, rejected))


def _within_radius(cell: Cell, clean: Cell, reach: float) -> Cell:
    """A minimal attack's cell at one radius. What it found further out does not count."""
    evaded = (cell.records["evaded_at"].to_numpy() <= reach) | (clean.outcome == "evaded")
    near = cell.records["distance"].to_numpy() <= reach
    outcome = np.where(evaded, "evaded", np.where(near, cell.outcome, clean.outcome))
    return replace(
        cell,
        outcome=outcome,
        chances=certainly(outcome),
        distances=_distances(cell.key, clean, cell.records["evaded_at"].fillna(inf)),
    )


def _distances(key: Key, clean: Cell, found: pd.Series) -> np.ndarray | None:
    return np.where(clean.outcome == "correct", found, 0.0) if key.eps == inf else None


def _why_no_headline(
    eps: float, cells: list[Cell], records: pd.DataFrame, manifest: Manifest
) -> str:
    if any(cell.status == ERROR for cell in cells):
        return "a cell of this row failed"
    attacked = ((records["eps"] <= eps) | (records["eps"] == inf)) & (records["threat"] != "all")
    if len(errors := records.loc[attacked, "error"].dropna()):
        return f"an example for this row failed: {errors.iloc[0]}"
    thorough = {attack.name for attack in manifest.attacks if attack.thorough}
    searches = [c for c in cells if c.key.attack in thorough and c.key.threat == "white-box"]
    if any(cell.status == OK for cell in searches):
        return ""
    if eps < inf:
        return f"it needs a thorough attack, such as --attack {WORST_CASE}, white-box"
    if searches:
        return searches[0].note
    return "it needs a thorough search for the nearest evasion, such as --attack minimal, white-box"


def _headline(
    key: Key, clean: Cell, attacked: list[Cell], evidence: pd.DataFrame, holds: np.ndarray
) -> Cell:
    outcome = worst_outcomes(evidence, key.eps)
    unmoved = (holds == held(evidence, 0)) & (outcome == clean.outcome)
    return replace(
        clean,
        key=key,
        note=next((cell.note for cell in attacked if cell.status == OK and cell.note), ""),
        outcome=outcome,
        distances=_distances(key, clean, evidence["evaded_at"].fillna(inf)),
        chances=chances_of(holds, np.where(unmoved, clean.chances["rejected"], 0)),
        draw_error=max(cell.draw_error for cell in (clean, *attacked)),
        forward=sum(cell.forward for cell in attacked),
        backward=sum(cell.backward for cell in attacked),
        seconds=sum(cell.seconds for cell in attacked),
    )


def _certified(
    row: RowInfo,
    eps: float,
    clean: Cell,
    evidence: pd.DataFrame,
    records: pd.DataFrame,
    why_not: dict[str, str | None],
    holds: pd.Series,
) -> Cell:
    """`why_not` has each certifier's reason for being left out of the plan, if it was.

    A certified sample adds what it `holds` in the worst case: less than 1 if a vote may abstain.
    """
    key = certified_key(row, eps)
    if clean.status != OK:
        return Cell(key, NOT_APPLICABLE, "a cell of this row failed")
    if fault := crossing_fault(evidence, row.failure_probability):
        return Cell(key, ERROR, fault)
    records = records[(records["threat"] == "all") & (records["eps"] == key.eps)]
    if records["error"].notna().any():
        return Cell(key, ERROR, str(records["error"].dropna().iloc[0]))
    refused = records.dropna(subset="not_applicable")
    why_not = why_not | dict(zip(refused["attack"], refused["not_applicable"], strict=True))
    if all(why_not.values()):
        reasons = dict.fromkeys(str(one) for one in why_not.values() if one != OTHER_KIND)
        return Cell(key, NOT_APPLICABLE, "; ".join(reasons) or "no certifier serves this system")
    outcome = worst_outcomes(evidence, key.eps)
    undecided = (outcome == "correct") & ~(evidence["certified_to"].fillna(0) >= key.eps).to_numpy()
    lacks_radius = (clean.outcome == "correct") & evidence["certified_to"].isna().to_numpy()
    asked = lacks_radius if key.eps == inf else undecided
    for name in (name for name, reason in why_not.items() if not reason):
        if not evidence["index"][asked].isin(records["index"][records["attack"] == name]).all():
            return Cell(key, ERROR, UNFINISHED)
    radii = evidence["certified_to"].fillna(0).mask(crossed(evidence), 0)
    outcome = np.where((outcome == "correct") & (radii < key.eps), OPEN, outcome)
    chances = certainly(outcome)
    if row.draws:
        chances["correct"] *= holds.to_numpy()
    return Cell(
        key,
        OK,
        outcome=outcome,
        chances=chances,
        draw_error=clean.draw_error,
        distances=_distances(key, clean, radii),
        seconds=float(records["seconds"].sum()),
    )
