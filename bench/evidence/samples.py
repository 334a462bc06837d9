"""The evidence: for each row and test sample, what is known about its distance to an evasion."""

import numpy as np
import pandas as pd

from ..threat.ball import reach_of
from .manifest import CLEAN, Manifest, RowInfo

COLUMNS = (
    *("model", "defense", "index", "name", "label", "clean"),
    *("evaded_at", "found_by", "search", "certified_to"),
)
_SAMPLE = ["model", "defense", "index"]


def samples_of(records: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """One line for each sample whose clean pass has finished, in the table's order of rows."""
    records = records.astype({"model": str, "defense": str})
    clean = records[(records["attack"] == CLEAN) & records["error"].isna()]
    table = clean[[*_SAMPLE, "name"]].assign(
        label=_readable(clean["truth"], manifest), clean=clean["outcome"].astype(str)
    )
    table = table.merge(_nearest_evasions(records, manifest), "left", _SAMPLE)
    table = table.join(records.groupby(_SAMPLE)["certified_to"].max(), _SAMPLE)
    chances = _chances(records, manifest) if any(row.draws for row in manifest.rows) else {}
    for name, column in chances.items():
        table = table.join(column.rename(name), _SAMPLE)
    places = {(row.model, row.defense): place for place, row in enumerate(manifest.rows)}
    table["place"] = [places[row] for row in zip(table["model"], table["defense"], strict=True)]
    return table.sort_values(["place", "index"], ignore_index=True)[[*COLUMNS, *chances]]


def worst_outcomes(samples: pd.DataFrame, eps: float) -> np.ndarray:
    """The worst case, sample by sample. Its accuracy is the share of "correct"."""
    return np.where(samples["evaded_at"] <= eps, "evaded", samples["clean"].to_numpy(str))


def held(samples: pd.DataFrame, row: RowInfo, eps: float) -> np.ndarray:
    """What each of the row's samples adds to its worst case."""
    if row.draws:
        return samples[chance_column(eps)].to_numpy()
    return (worst_outcomes(samples, eps) == "correct") * 1.0


def chance_column(eps: float) -> str:
    return f"correct_at_{eps:.8g}"


def _chances(records: pd.DataFrame, manifest: Manifest) -> dict[str, pd.Series]:
    """For randomised rows: the chance of holding at the input that did worst in its trial draws.

    Those draws only pick. The chance is from others, since the least of several is biased.
    """
    drawn = records[records["trial_share"].notna()]
    is_clean = drawn["eps"] == 0
    chance = 1 - drawn["evaded_share"] - drawn["rejected_share"] * is_clean
    # Of inputs that did equally well, the farthest is likeliest to do worse on fresh draws.
    drawn = drawn.assign(chance=chance.round(12)).sort_values(
        ["trial_share", "distance"], ascending=[True, False]
    )

    def at(eps: float) -> pd.Series:
        within = drawn[(drawn["eps"] <= eps) | ((drawn["distance"] <= eps) & (eps > 0))]
        return within.drop_duplicates(_SAMPLE).set_index(_SAMPLE)["chance"]

    return {chance_column(eps): at(eps) for eps in (0.0, *manifest.eps)}


def _nearest_evasions(records: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    found = records[records["evaded_at"].notna()]
    distance = found["evaded_at"].to_numpy(copy=True)
    # What the judge admits at a radius reads as that radius, so that `evaded_at <= eps` is exact.
    for eps in filter(None, manifest.eps):
        distance[(distance > eps) & (distance <= reach_of(eps, manifest.norm.slack))] = eps
    transferred = np.where(found["threat"] == "transfer", "transferred ", "").astype(object)
    by = transferred + found["attack"].to_numpy(object)
    found = found[_SAMPLE].assign(
        evaded_at=distance, found_by=by, search=found["search"].astype(object)
    )
    return found.sort_values("evaded_at", kind="stable").drop_duplicates(_SAMPLE)


def _readable(truths: pd.Series, manifest: Manifest) -> list[str]:
    """The main labels that hold."""
    names = {
        truth: "; ".join(manifest.labels[at] for at in manifest.main if truth[at] == 1)
        for truth in set(truths)
    }
    return [names[truth] for truth in truths]
