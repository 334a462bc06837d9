"""Single figures of a run's row, to be averaged over repeats. NaN where there is none."""

from collections.abc import Sequence

import numpy as np

from ..evidence.cells import OK, Key, certified_key, clean_key, headline_key
from ..evidence.manifest import RowInfo
from .finished_run import Run


def mean_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    """NaN if any value is: a mean over the repeats that happened to finish would be biased."""
    mean = float(np.mean(values))
    return mean, float(np.std(values, ddof=1)) if len(values) > 1 and mean != np.inf else 0.0


def accuracy(run: Run, row: RowInfo, threat: str, attack: str, eps: float) -> float:
    cell = run.cells.get(Key(row.model, row.defense, threat, attack, eps))
    return np.nan if cell is None else cell.accuracy


def clean_accuracy(run: Run, row: RowInfo) -> float:
    return accuracy(run, row, *clean_key(row)[2:])


def worst_case(run: Run, row: RowInfo, eps: float) -> float:
    return accuracy(run, row, *headline_key(row, eps)[2:])


def interval(run: Run, row: RowInfo, eps: float) -> tuple[float, float]:
    """Of the worst case or, at an infinite ε, of its median distance."""
    ends = ["ci_low", "ci_high"] if eps < np.inf else ["median_low", "median_high"]
    lines = run.summary.set_index(list(Key._fields))
    low, high = lines.loc[[headline_key(row, eps)], ends].to_numpy(float)[0]
    return low, high


def certified(run: Run, row: RowInfo, eps: float) -> float:
    return accuracy(run, row, *certified_key(row, eps)[2:])


def median(run: Run, row: RowInfo, attack: str) -> float:
    """Of the worst case's distances, or of the certified ones."""
    cell = run.cells.get(Key(row.model, row.defense, "all", attack, np.inf))
    return np.nan if cell is None else cell.median


def clean_rejection(run: Run, row: RowInfo) -> float:
    cell = run.cells.get(clean_key(row))
    return 100 * float(cell.share("rejected").mean()) if cell and cell.status == OK else np.nan


def clean_constraint_loss(run: Run, row: RowInfo) -> float:
    cell = run.cells[clean_key(row)]
    return float(cell.records["constraint_loss"].mean()) if cell.status == OK else np.nan


def clean_f1(run: Run, row: RowInfo, column: str) -> float:
    """`column` is `f1`, over all labels, or `f1_main`."""
    lines = run.summary.set_index(list(Key._fields))
    return float(lines.loc[[clean_key(row)], column].iloc[0])
