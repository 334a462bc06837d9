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


def _certified(distances: np.ndarray, clean: Cell, radii: np.ndarray) -> np.ndarray:
    """In percent. A certificate holds at its radius too, and counts as much as the clean answer."""
    order = distances.argsort()
    from_each = np.append(clean.credit[order][::-1].cumsum()[::-1], 0)
    return np.asarray(100 * from_each[np.searchsorted(distances[order], radii)] / len(distances))


def curves_of(cells: dict[Key, Cell], manifest: Manifest) -> pd.DataFrame:
    """For each row that has a curve: a line at 0, at each `--eps`, and wherever a figure steps.

    A vote has no nearest evasion, and so only the certified curve.
    """
    tables = []
    for row in manifest.rows if manifest.has_curve else ():
        upper = cells[headline_key(row, inf)].distances
        lower = cells[certified_key(row, inf)].distances if manifest.certifiers else None
        if upper is None and (lower is None or not row.is_vote):
            continue
        known = [distances for distances in (upper, lower) if distances is not None]
        radii = np.unique(np.concatenate([[0], manifest.eps, *known]))
        radii = radii[radii < inf]
        worst = np.nan if upper is None else 100 * beyond(upper, radii) / len(upper)
        certified = np.nan if lower is None else _certified(lower, cells[clean_key(row)], radii)
        values = (row.model, row.defense, radii, worst, certified)
        tables.append(pd.DataFrame(dict(zip(COLUMNS, values, strict=True))))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(COLUMNS))
