"""Brings what an earlier format stored up to today's, in memory. The files stay as they are."""

import math
from typing import Any

import pandas as pd

from ..data.domain import Domain
from ..evidence.manifest import CLEAN


def upgraded_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """`format` stays, since it says how to read the records."""
    if stored["format"] == 1:  # it knew these entries by name
        rivals = {"kb-reject": "nr", "nr": "kb-reject"}
        for attack in stored["attacks"]:
            attack["thorough"] = attack["name"] in ("adaptive", "worst-case")
            attack["column"] = attack["name"] != "worst-case"
        l2, size = stored["protocol"]["norm"] == "l2", math.prod(stored["input_shape"])
        whole = math.sqrt(size) if l2 else 1
        stored["norm"] = {"title": "L2" if l2 else "L∞", "whole": whole, "slack": Domain().slack}
        stored["domain"] = str(Domain())
        stored["protocol"] |= Domain().record | {"norm_params": {}, "target": None}
        for row in stored["rows"]:
            row["rival"] = rivals.get(row["defense"], "")
    if stored["format"] <= 2:
        for row in stored["rows"]:
            row["first_outputs"] = row.pop("signature", [])
    for name in ("surrogate", "surrogate_weights"):  # each was one value
        if isinstance(value := stored["settings"].get(name), str):
            stored["settings"][name] = [value]
    return stored


def upgraded_baseline(stored: dict[str, Any]) -> dict[str, Any]:
    """It may be damaged, which its model then reports."""
    rows = stored.get("rows")
    if stored["bench_baseline"] <= 2 and isinstance(rows, list):
        for row in rows:
            if isinstance(row, dict) and isinstance(row.get("signature"), list):
                row["first_outputs"] = row.pop("signature")
    return stored


def upgraded_records(records: pd.DataFrame, stored_format: int) -> pd.DataFrame:
    if stored_format == 1:
        # Of an evading query that was not the attack's answer, it kept only that it was within ε.
        measured = records["distance"].astype(float).clip(upper=records["eps"])
        nearest = measured.where(records["outcome"] == "evaded", records["eps"])
        records["evaded_at"] = nearest.where(records["query_evaded"])
    if records["holds"].isna().any():
        _add_chances(records)
    return records


def _add_chances(records: pd.DataFrame) -> None:
    """Formats 1 and 2 stored shares for randomised rows alone, and no chance of holding."""
    judged = records["error"].isna() & records["not_applicable"].isna()
    drawn, known = records["trial_share"].notna(), records["outcome"].notna()
    for name in ("rejected", "evaded"):
        certain = (records["outcome"] == name).astype(float).where(known)
        records[f"{name}_share"] = records[f"{name}_share"].fillna(certain)
    # A rejection is an error only where nothing was attacked.
    holds = 1 - records["evaded_share"] - records["rejected_share"].where(records["eps"] == 0, 0)
    never_evaded = records["evaded_at"].isna().astype(float)
    holds = holds.where(drawn | (records["attack"] == CLEAN), never_evaded)
    records["holds"] = records["holds"].fillna(holds.round(12).where(judged))
    records["trial_share"] = records["trial_share"].fillna(records["holds"])
    records["draw_error"] = records["draw_error"].mask(judged & ~drawn, 0.0)
