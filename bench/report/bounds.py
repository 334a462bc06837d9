"""What is known of each entry at one radius or, without radii, of its median distance."""

from dataclasses import dataclass
from math import inf

import numpy as np

from ..evidence.manifest import CERTIFIED, WORST_CASE
from . import measures
from .averages import mean_figure
from .run_groups import Entry, Study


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
    else:
        upper, lower = (entry.over_runs(measures.median, of) for of in (WORST_CASE, CERTIFIED))
    run, *repeats = entry.variant.runs
    return Bracket(
        entry,
        clean=float(np.mean(entry.over_runs(measures.clean_accuracy))),
        lower=float(np.mean(lower)),
        upper=float(np.mean(upper)),
        each=upper,
        interval=(np.nan, np.nan) if repeats else measures.interval(run, entry.row, eps),
        text=(mean_figure(upper) if eps < inf else mean_figure(upper, ".4g")).text,
    )
