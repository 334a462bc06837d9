"""What is known of each entry at one radius or, without radii, of its median distance."""

from dataclasses import dataclass
from math import inf

import numpy as np

from ..evidence.cells import Key, headline_key
from ..evidence.manifest import CERTIFIED, WORST_CASE
from . import measures
from .averages import mean_figure
from .grouping import Entry, Study


@dataclass(frozen=True)
class Bracket:
    """Means over the entry's runs. NaN where there is no figure."""

    entry: Entry
    clean: float
    lower: float
    upper: float
    each: list[float]
    """The upper end in each run."""
    interval: tuple[float, float]
    """The upper end's 95% interval. Repeats have none."""
    text: str
    """The upper end, as a table shows it."""


def brackets_of(study: Study, eps: float) -> list[Bracket]:
    return [_bracket(entry, eps) for entry in study.entries]


def _bracket(entry: Entry, eps: float) -> Bracket:
    if eps < inf:
        upper, lower = (entry.over_runs(m, eps) for m in (measures.worst_case, measures.certified))
        ends, text = ["ci_low", "ci_high"], mean_figure(upper).text
    else:
        upper, lower = (entry.over_runs(measures.median, of) for of in (WORST_CASE, CERTIFIED))
        ends, text = ["median_low", "median_high"], mean_figure(upper, ".4g").text
    lines = entry.variant.runs[0].summary.set_index(list(Key._fields))
    low, high = lines.loc[[headline_key(entry.row, eps)], ends].to_numpy(float)[0]
    means = [float(np.mean(x)) for x in (entry.over_runs(measures.clean_accuracy), lower, upper)]
    interval = (low, high) if len(upper) == 1 else (np.nan, np.nan)
    return Bracket(entry, means[0], means[1], means[2], upper, interval, text)
