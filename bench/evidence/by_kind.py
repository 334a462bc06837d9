"""Accuracy under each kind of change at each severity, as in Hendrycks and Dietterich (2019)."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ..search.judge.verdict import OUTCOMES
from .cells import OK, Cell, Key, chances_of, clean_key, of_row
from .manifest import Manifest, RowInfo
from .records import as_matrix
from .statistics import interval

COLUMNS = (
    *("model", "defense", "kind", "severity", "samples"),
    *("accuracy", "ci_low", "ci_high", *OUTCOMES),
)


def accuracy_by_kind(
    records: pd.DataFrame, cells: dict[Key, Cell], manifest: Manifest
) -> pd.DataFrame:
    """A line for each row, kind and severity. A row that failed or has not finished has none."""
    tried = records[records["by_kind"].notna()]
    lines = [
        line
        for row in manifest.rows
        for line in _lines(row, of_row(tried, row), cells[clean_key(row)], manifest)
    ]
    return pd.DataFrame(lines, columns=list(COLUMNS))


def _lines(
    row: RowInfo, records: pd.DataFrame, clean: Cell, manifest: Manifest
) -> Iterator[tuple[Any, ...]]:
    samples, kinds = manifest.protocol["samples"], manifest.norm.kinds
    if len(records) != samples or clean.status != OK:
        return
    stored = as_matrix(records.sort_values("index")["by_kind"], np.float32).astype(float)
    stored = stored.reshape(samples, -1, len(kinds), 2)
    draw_error = 100 * float(records["draw_error"].mean())
    for (place, kind), level in product(enumerate(kinds), range(stored.shape[1])):
        rejected, evaded = stored[:, level, place].T
        if manifest.protocol["target"] is not None:  # as in an attack's cell, a mistake stands
            evaded = np.maximum(evaded, clean.chances["evaded"])
            rejected = np.minimum(rejected, 1 - evaded)
        chances, safe = chances_of(1 - rejected - evaded, rejected), float((1 - evaded).sum())
        figures = 100 * safe / samples, *interval(safe, samples, draw_error)
        counts = (round(chances[outcome].sum()) for outcome in OUTCOMES)
        yield row.model, row.defense, kind, level + 1, samples, *figures, *counts
