"""Paired tests between the rows of a run, which were all attacked on the same samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from ..evidence.cells import OK, Cell, Key, headline_key
from ..evidence.manifest import Manifest, RowInfo
from ..evidence.paired_change import Change
from ..evidence.statistics import holm, mean_interval, mean_p_value
from .table import rate_of, rivals_of

_COLUMNS = (
    *("first_model", "first_defense", "second_model", "second_defense", "eps"),
    *("difference", "ci_low", "ci_high", "p", "p_uncorrected"),
)
_OF_REPEATS = ("sample_ci_low", "sample_ci_high")


@dataclass(frozen=True)
class Pair:
    """The second row's worst case less the first's, in one run or in repeats of it."""

    first: RowInfo
    second: RowInfo
    eps: float
    differences: list[float]
    """In points, for each run."""
    change: Change
    """A sample counts once, with its mean over the runs, since they share their samples."""
    p: float = np.nan
    """After Holm's correction."""

    @property
    def difference(self) -> float:
        return float(np.mean(self.differences))

    @property
    def intervals(self) -> list[tuple[float, float]]:
        """Over the runs if there are several, and then over the samples."""
        if len(self.differences) == 1:
            return [self.change.interval]
        return [mean_interval(self.differences, -100, 100), self.change.interval]

    @property
    def p_uncorrected(self) -> float:
        """Repeats must pass both tests: a fixed model's seeds agree on any fluke of the samples."""
        over_runs = mean_p_value(self.differences) if len(self.differences) > 1 else 0
        return max(over_runs, self.change.p_value)

    def swapped(self) -> "Pair":
        change = replace(self.change, lost=self.change.gained, gained=self.change.lost)
        differences = [0 - points for points in self.differences]
        return Pair(self.second, self.first, self.eps, differences, change, self.p)


def pairs_of(runs: Sequence[dict[Key, Cell]], manifest: Manifest) -> list[Pair]:
    """Every pair that has a worst case in each run, at each ε. They are one family for Holm."""
    # The exact test needs each sample to hold or fall, which a randomised row's do not.
    rows = [row for row in manifest.rows if not row.draws]
    related = [both for both in combinations(rows, 2) if _are_related(*both, rows)]
    pairs = []
    for eps in manifest.eps or manifest.cell_radii:
        for first, second in related:
            cells = [[run[headline_key(row, eps)] for row in (first, second)] for run in runs]
            if all(cell.status == OK for both in cells for cell in both):
                credits = np.array([_credits(*both) for both in cells], float)
                differences = [Change.between(*both).points for both in credits]
                pairs.append(
                    Pair(first, second, eps, differences, Change.between(*credits.mean(0)))
                )
    corrected = holm(pair.p_uncorrected for pair in pairs)
    return [replace(pair, p=p) for pair, p in zip(pairs, corrected, strict=True)]


def find_pair(pairs: Sequence[Pair], first: RowInfo, second: RowInfo, eps: float) -> Pair | None:
    wanted = [headline_key(row, eps) for row in (first, second)]
    for pair in pairs:
        keys = [headline_key(row, pair.eps) for row in (pair.first, pair.second)]
        if wanted in (keys, keys[::-1]):
            return pair if keys == wanted else pair.swapped()
    return None


def pairs_frame(pairs: Sequence[Pair], repeated: bool = False) -> pd.DataFrame:
    """What `pairs.csv` holds."""
    lines = []
    for pair in pairs:
        names = [name for row in (pair.first, pair.second) for name in (row.model, row.defense)]
        interval, *others = pair.intervals
        figures = [pair.eps, pair.difference, *interval, pair.p, pair.p_uncorrected]
        lines.append([*names, *figures, *(end for other in others for end in other)])
    return pd.DataFrame(lines, columns=[*_COLUMNS, *(_OF_REPEATS if repeated else ())])


def _are_related(first: RowInfo, second: RowInfo, rows: list[RowInfo]) -> bool:
    """Whether they share a defence or a model, or are rivals. A sweep is compared rate by rate."""
    if first.defense == second.defense:
        return True
    rivals = first in rivals_of(second, [first]) or second in rivals_of(first, [second])
    if first.model != second.model and not rivals:
        return False
    rates = {rate_of(first), rate_of(second)}
    if len(rates) == 1 or None in rates or first.defense_name == second.defense_name:
        return True
    at_hand = {(row.model, row.defense_name, rate_of(row)) for row in rows}
    sweep = {(row.model, row.defense_name, rate) for row in (first, second) for rate in rates}
    return not sweep <= at_hand


def _credits(first: Cell, second: Cell) -> tuple[np.ndarray, np.ndarray]:
    """At an infinite ε, a sample counts for the row whose nearest evasion lies further."""
    if first.distances is None or second.distances is None:
        return first.credit, second.credit
    return first.distances > second.distances, second.distances > first.distances
