"""Means over seeds with their 95% intervals, as table cells and as lines in a figure."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame, Series

# Told apart by shape and dashes, so that they read in grey.
_STYLES = (("o", "-", "0"), ("s", "--", "0.35"), ("^", ":", "0.15"), ("D", "-.", "0.5"))

INTERVALS = "Each figure is a mean over the seeds ± the half-width of Student's 95% interval."


def half_width(values: "Series") -> float:
    from scipy.stats import t

    return float(t.ppf(0.975, len(values) - 1) * values.std() / math.sqrt(len(values)))


def cell(values: "Series", digits: int = 1, signed: bool = False) -> str:
    return f"{values.mean():{'+' if signed else ''}.{digits}f} ± {half_width(values):.{digits}f}"


def draw_line(axes: "Axes", runs: "DataFrame", x: str, y: str, style: int, label: str) -> None:
    """The mean of the column `y` at each value of the column `x`, with its interval."""
    groups = runs.groupby(x)[y]
    means, (marker, dashes, shade) = groups.mean(), _STYLES[style % len(_STYLES)]
    errors = groups.agg(half_width)
    axes.errorbar(
        means.index, means, errors, marker=marker, ls=dashes, color=shade, capsize=3, label=label
    )
