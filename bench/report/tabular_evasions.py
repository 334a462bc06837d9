"""The evasions on tabular data: the values of each, and the features that changed."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ..data.tabular.feature import Feature
from ..data.tabular.to_frame import FrameForm
from ..evidence.cells import of_row
from ..evidence.manifest import Manifest
from ..evidence.samples import SAMPLE
from .finished_run import Run

_ABOUT = [*SAMPLE, "label", "evaded_at", "changes"]
_SHOWN = 4


def evasions_of(result: Run) -> pd.DataFrame:
    """The nearest evasion of each sample that is correct when clean: `_ABOUT`, then its values."""
    records, samples, features = result.records, result.samples, _features(result.manifest)
    found = records[records["evasion"].notna()].astype({"model": str, "defense": str})
    found = found.sort_values("evaded_at", kind="stable").drop_duplicates(SAMPLE)
    about = samples[samples["clean"] == "correct"].merge(found[[*SAMPLE, "evasion"]])
    values = np.frombuffer(b"".join(about["evasion"]), np.float32).reshape(-1, 2, len(features))
    before, after = (FrameForm().rows(values[:, side], features) for side in (0, 1))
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


def shown_evasions(result: Run) -> dict[str, list[dict[Hashable, Any]]]:
    """By row: a few, spread from the nearest to the furthest."""
    if not result.manifest.protocol["features"]:
        return {}
    evasions, shown = evasions_of(result)[_ABOUT].sort_values("evaded_at"), {}
    for row in result.manifest.rows:
        if len(own := of_row(evasions, row)):
            places = np.linspace(0, len(own) - 1, min(_SHOWN, len(own))).round().astype(int)
            shown[row.title] = own.iloc[places].to_dict("records")
    return shown


def _features(manifest: Manifest) -> tuple[Feature, ...]:
    record = manifest.protocol["features"]
    return tuple(Feature(**record["features"][name]) for name in record["order"])


def _text(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
