"""The evasions on a table of features: each as a row, and as the features that changed."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..data.tabular.domain import rows_of
from ..data.tabular.feature import Feature
from ..evidence.manifest import Manifest
from .result import Result
from .table import Column, Figure, Line, Table

_SAMPLE = ["model", "defense", "index"]
_ABOUT = [*_SAMPLE, "label", "evaded_at", "changes"]
_SHOWN = 5


def evasions_of(result: Result) -> pd.DataFrame:
    """The nearest evasion of each sample that is correct when clean: `_ABOUT`, and then its row."""
    records, samples, features = result.records, result.samples, _features(result.manifest)
    found = records[records["evasion"].notna()].astype({"model": str, "defense": str})
    found = found.sort_values("evaded_at", kind="stable").drop_duplicates(_SAMPLE)
    about = samples[samples["clean"] == "correct"].merge(found[[*_SAMPLE, "evasion"]])
    values = np.frombuffer(b"".join(about["evasion"]), np.float32).reshape(-1, 2, len(features))
    before, after = (rows_of(values[:, side], features) for side in (0, 1))
    about["changes"] = [
        "; ".join(
            f"{before.columns[at]}: {_text(before.iat[row, at])} → {_text(after.iat[row, at])}"
            for at in np.flatnonzero(old != new)
        )
        for row, (old, new) in enumerate(values)
    ]
    # A feature may be called `label` or `index` too.
    after = after.rename(columns={name: f"{name} (feature)" for name in _ABOUT})
    return pd.concat([about[_ABOUT], after], axis=1)


def evasion_tables(result: Result) -> Iterator[Table]:
    """A few for each row, spread from the nearest to the furthest."""
    if not result.manifest.protocol["features"]:
        return
    evasions, groups = evasions_of(result)[_ABOUT].sort_values("evaded_at"), []
    for row in result.manifest.rows:
        own = evasions[(evasions["model"] == row.model) & (evasions["defense"] == row.defense)]
        places = np.linspace(0, len(own) - 1, min(_SHOWN, len(own))).round().astype(int)
        lines = [
            Line(row.title, [*map(Figure, (str(index), label, f"{distance:.3g}", changes))])
            for *_, index, label, distance, changes in own.iloc[places].itertuples()
        ]
        groups += [lines] * bool(lines)
    if groups:
        columns = [Column(title) for title in ("Sample", "Truth", "Distance", "Changes")]
        yield Table(
            "Evasions, from the nearest to the furthest. evasions.csv has all", columns, groups
        )


def _features(manifest: Manifest) -> tuple[Feature, ...]:
    record = manifest.protocol["features"]
    return tuple(Feature(**record["features"][name]) for name in record["order"])


def _text(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
