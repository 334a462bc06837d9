"""Means over seeds or splits with their uncertainty, as text and as error bars."""

from typing import Any

import numpy as np
import pandas as pd

# Told apart by shape and dashes, so that they read in grey.
_STYLES = (("o", "-", "0"), ("s", "--", "0.35"), ("^", ":", "0.15"), ("D", "-.", "0.5"))
INTERVALS = "Each figure is a mean over the seeds ± the half-width of Student's 95% interval."


def half_width(values: pd.Series) -> float:
    """Of Student's 95% interval for the mean."""
    from scipy.stats import t  # slow to import

    return float(t.ppf(0.975, len(values) - 1) * values.sem())


def with_interval(values: pd.Series, digits: int = 1, signed: bool = False) -> str:
    return f"{values.mean():{'+' if signed else ''}.{digits}f} ± {half_width(values):.{digits}f}"


def with_deviation(values: Any, digits: int = 1) -> str:
    """Mean ± sample standard deviation, or the only value; n/a if any value is missing."""
    array = np.asarray(values, float)
    if len(array) == 0 or np.isnan(array).any():
        return "n/a"
    mean = f"{array.mean():.{digits}f}"
    return mean if len(array) == 1 else f"{mean} ± {array.std(ddof=1):.{digits}f}"


def draw_line(axes: Any, runs: pd.DataFrame, x: str, y: str, style: int, label: str) -> None:
    """The mean of the column `y` at each value of the column `x`."""
    groups = runs.groupby(x)[y]
    means, (marker, dashes, shade) = groups.mean(), _STYLES[style % len(_STYLES)]
    errors = groups.agg(half_width)
    axes.errorbar(
        means.index, means, errors, marker=marker, ls=dashes, color=shade, capsize=3, label=label
    )
