"""The evidence: for each row and test sample, what is known about its distance to an evasion."""

import numpy as np
import pandas as pd

from ..threat.ball import reach_of
from .manifest import CLEAN, Manifest

COLUMNS = (
    *("model", "defense", "index", "name", "label", "clean"),
    *("evaded_at", "found_by", "search", "certified_to"),
)
SAMPLE = ["model", "defense", "index"]
_SAME_DISTANCE = 1.001
"""An evasion within this factor of the certified radius is the nearest, to a table's digits."""


def samples_of(records: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """One line for each sample whose clean pass has finished, in the table's order of rows."""
    records = records.astype({"model": str, "defense": str})
    clean = records[(records["attack"] == CLEAN) & records["error"].isna()]
    table = clean[[*SAMPLE, "name"]].assign(
        label=_readable(clean["truth"], manifest), clean=clean["outcome"].astype(str)
    )
    table = table.merge(_nearest_evasions(records, manifest), "left", SAMPLE)
    table = table.join(records.groupby(SAMPLE)["certified_to"].max(), SAMPLE)
    chances = {chance_column(eps): eps for eps in (0.0, *manifest.eps)}
    for name, eps in chances.items():
        table = table.join(chances_of_holding(records, eps, manifest).rename(name), SAMPLE)
    places = {(row.model, row.defense): place for place, row in enumerate(manifest.rows)}
    table["place"] = [places[row] for row in zip(table["model"], table["defense"], strict=True)]
    return table.sort_values(["place", "index"], ignore_index=True)[[*COLUMNS, *chances]]


def worst_outcomes(samples: pd.DataFrame, eps: float) -> np.ndarray:
    """The worst case, sample by sample. Its accuracy is the share of "correct"."""
    return np.where(samples["evaded_at"] <= eps, "evaded", samples["clean"].to_numpy(str))


def held(samples: pd.DataFrame, eps: float) -> np.ndarray:
    """What each sample adds to the worst case, at 0 or at one of the run's radii."""
    return samples[chance_column(eps)].to_numpy()


def is_decided(samples: pd.DataFrame, eps: float, manifest: Manifest) -> np.ndarray:
    """Whether each is evaded or certified at `eps`. At infinity, whether its distance is known."""
    certified, evaded = samples["certified_to"].fillna(0), samples["evaded_at"].fillna(np.inf)
    if eps < np.inf:
        return ((certified >= eps) | (evaded <= eps)).to_numpy()
    reach = reach_of(certified, manifest.norm.slack) * _SAME_DISTANCE + manifest.norm.counts
    return ((reach >= evaded) | (certified >= manifest.norm.whole)).to_numpy()


def chance_column(eps: float) -> str:
    return f"correct_at_{eps:.8g}"


def chances_of_holding(records: pd.DataFrame, eps: float, manifest: Manifest) -> pd.Series:
    """By model, defence and index: the chance at the input within ε that did worst in its trial.

    The trial's draws only pick. The chance is from others, since the least of several is biased.
    """
    away = records["evaded_at"].fillna(np.fmin(records["distance"], records["eps"]))
    # At the clean input the clean pass decides, unless an attack's copy of it always evaded.
    always = (records["evaded_at"] == 0) & (records["trial_share"] == 0)
    counts = (away > 0) | (records["attack"] == CLEAN) | always
    within = counts & (_snapped(away, manifest) <= eps) & records["holds"].notna()
    lines = records.loc[within, [*SAMPLE, "holds", "trial_share", "distance"]]
    # Of inputs that did equally well, the farthest is likeliest to do worse on fresh draws.
    lines = lines.sort_values(["trial_share", "distance"], ascending=[True, False])
    holds = lines.drop_duplicates(SAMPLE).sort_values("index").set_index(SAMPLE)["holds"]
    return _at_most_clean(holds, records, manifest)


def _at_most_clean(holds: pd.Series, records: pd.DataFrame, manifest: Manifest) -> pd.Series:
    """A vote's few trial draws often miss that it abstains on the clean input."""
    votes = {row.defense for row in manifest.rows if row.is_vote}
    clean = records[(records["attack"] == CLEAN) & records["defense"].isin(votes)]
    if clean.empty:
        return holds
    return holds.clip(upper=clean.set_index(SAMPLE)["holds"].reindex(holds.index))


def _snapped(distances: pd.Series, manifest: Manifest) -> np.ndarray:
    """What the judge admits at a radius reads as that radius, so that `<= eps` is exact."""
    distance = distances.to_numpy(float, copy=True)
    for eps in filter(None, manifest.eps):
        distance[(distance > eps) & (distance <= reach_of(eps, manifest.norm.slack))] = eps
    return distance


def _nearest_evasions(records: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    found = records[records["evaded_at"].notna()]
    distance = _snapped(found["evaded_at"], manifest)
    transferred = np.where(found["threat"] == "transfer", "transferred ", "").astype(object)
    by = transferred + found["attack"].to_numpy(object)
    found = found[SAMPLE].assign(
        evaded_at=distance, found_by=by, search=found["search"].astype(object)
    )
    return found.sort_values("evaded_at", kind="stable").drop_duplicates(SAMPLE)


def _readable(truths: pd.Series, manifest: Manifest) -> list[str]:
    """The main labels that hold."""
    names = {
        truth: "; ".join(manifest.labels[at] for at in manifest.main if truth[at] == 1)
        for truth in set(truths)
    }
    return [names[truth] for truth in truths]
