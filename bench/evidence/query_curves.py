"""Under a limit on queries: the worst case as it fell while they were spent."""

import numpy as np
import pandas as pd

from ..threat.ball import reach_of
from .cells import OK, Cell, Key, clean_key, headline_key, of_row
from .curves import beyond
from .manifest import Manifest, RowInfo

COLUMNS = ("model", "defense", "eps", "queries", "worst_case")


def query_curves(records: pd.DataFrame, cells: dict[Key, Cell], manifest: Manifest) -> pd.DataFrame:
    """For each row and ε: a line at 0, wherever the figure steps, and where the attacks ended."""
    tables = []
    for row in manifest.rows if manifest.query_budget else ():
        for eps in filter(None, manifest.eps):
            if row.draws or cells[headline_key(row, eps)].status != OK:
                continue
            falls, end = queries_to_fall(row, eps, of_row(records, row), cells, manifest)
            queries = np.unique([0, *falls[np.isfinite(falls)], end])
            values = row.model, row.defense, eps, queries, 100 * beyond(falls, queries) / len(falls)
            tables.append(pd.DataFrame(dict(zip(COLUMNS, values, strict=True))))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(COLUMNS))


def queries_to_fall(
    row: RowInfo, eps: float, records: pd.DataFrame, cells: dict[Key, Cell], manifest: Manifest
) -> tuple[np.ndarray, float]:
    """What an attack had spent for each sample on average when each fell, and in the end.

    That is 0 for a sample that is not correct when clean, and infinite for one that holds.
    """
    clean, worst = cells[clean_key(row)], cells[headline_key(row, eps)]
    found = records[records["evaded_at"] <= reach_of(eps, manifest.norm.slack)]
    first = found.groupby("index")["queries_spent"].min().reindex(clean.records["index"])
    own = records[~records["shared"] & records["eps"].isin([eps, np.inf])]
    end = float(np.nanmax([0, *own["queries_spent"], *first]))
    falls = np.where(worst.counted, np.inf, first.fillna(end))
    return np.where(clean.counted, falls, 0), end
