"""Each row's worst case and certified figure, averaged over the runs that repeat one another."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isnan

import numpy as np

from ..evidence.cells import NOT_APPLICABLE, certified_key, clean_key, headline_key
from ..evidence.statistics import mean_interval
from .run_groups import Entry, Study

_PERCENT, _DISTANCE = ".1f", ".4g"


@dataclass(frozen=True)
class Bounds:
    """On the accuracy at one radius or, at an infinite ε, on the median distance to an evasion.

    A figure that is missing is NaN.
    """

    entry: Entry
    clean: float
    lowers: list[float]
    """The certified figure of each run."""
    uppers: list[float]
    """The worst case of each run."""
    interval: tuple[float, float]
    """The worst case's 95% interval over the samples. For repeats, the mean of theirs."""
    style: str

    @property
    def lower(self) -> float:
        return float(np.mean(self.lowers))

    @property
    def upper(self) -> float:
        return float(np.mean(self.uppers))

    @property
    def lower_text(self) -> str:
        return mean_text(self.lowers, self.style)

    @property
    def upper_text(self) -> str:
        return mean_text(self.uppers, self.style)

    @property
    def over_runs(self) -> tuple[float, float]:
        """Student's 95% interval for the mean worst case. One run has none."""
        if len(self.uppers) == 1:
            return np.nan, np.nan
        return mean_interval(self.uppers, 0, 100 if self.style == _PERCENT else inf)

    def range_text(self, interval: tuple[float, float]) -> str:
        ends = [f"{end:{self.style}}" for end in interval if not isnan(end)]
        return "–".join(ends).replace("inf", "∞")


def bounds_of(study: Study, eps: float) -> list[Bounds]:
    return [_bounds(entry, eps) for entry in study.entries]


def _bounds(entry: Entry, eps: float) -> Bounds:
    columns = ("accuracy", "ci_low", "ci_high")
    if eps == inf:
        columns = ("median", "median_low", "median_high")
    uppers, lows, highs = (entry.values(headline_key(entry.row, eps), name) for name in columns)
    return Bounds(
        entry,
        clean=float(np.mean(entry.values(clean_key(entry.row)))),
        lowers=entry.values(certified_key(entry.row, eps), columns[0]),
        uppers=uppers,
        interval=(float(np.mean(lows)), float(np.mean(highs))),
        style=_PERCENT if eps < inf else _DISTANCE,
    )


def mean_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    """NaN if any value is: a mean over the repeats that happened to finish would be biased."""
    mean = float(np.mean(values))
    return mean, float(np.std(values, ddof=1)) if len(values) > 1 and mean != inf else 0.0


def mean_text(values: Sequence[float], style: str = _PERCENT) -> str:
    mean, deviation = mean_and_deviation(values)
    if isnan(mean):
        return NOT_APPLICABLE
    if mean == inf:
        return "∞"
    if style == _PERCENT and mean < 100:
        mean = min(mean, 99.9)  # 99.96 is not shown as 100
    return f"{mean:{style}} ± {deviation:{style}}" if len(values) > 1 else f"{mean:{style}}"
