"""Accuracy at every radius, from the distances of the cells at an infinite ε."""

from math import inf

import numpy as np
import pandas as pd

from .cells import Cell, Key, certified_key, clean_key, headline_key
from .manifest import Manifest

COLUMNS = ("model", "defense", "eps", "worst_case", "certified")


def beyond(distances: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """For each radius, how many of the distances are larger."""
    return len(distances) - np.searchsorted(np.sort(distances), radii, "right")


def curves_of(cells: dict[Key, Cell], manifest: Manifest) -> pd.DataFrame:
    """For each row that has a curve: a line at 0, at each `--eps`, and wherever a figure steps."""
    tables = []
    for row in manifest.rows if manifest.has_curve else ():
        if (upper := cells[headline_key(row, inf)].distances) is None:
            continue
        lower = cells[certified_key(row, inf)].distances if manifest.certifiers else None
        radii = np.unique(
            np.concatenate([[0], manifest.eps, upper, [] if lower is None else lower])
        )
        radii, certified = radii[radii < inf], np.nan
        if lower is not None:  # a certificate holds at its radius too
            sure = lower[cells[clean_key(row)].counted]
            certified = 100 * beyond(sure, np.nextafter(radii, -1)) / len(lower)
        values = (row.model, row.defense, radii, 100 * beyond(upper, radii) / len(upper), certified)
        tables.append(pd.DataFrame(dict(zip(COLUMNS, values, strict=True))))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(COLUMNS))
