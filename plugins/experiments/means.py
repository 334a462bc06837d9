"""Means over seeds or splits with their uncertainty, as the studies' tables show them."""

from typing import Any

import numpy as np

INTERVALS = "Each figure is a mean over the seeds ± the half-width of Student's 95% interval."


def half_width(values: Any) -> float:
    """Of Student's 95% interval for the mean of a pandas series."""
    from scipy.stats import t  # slow to import

    return float(t.ppf(0.975, len(values) - 1) * values.sem())


def with_interval(values: Any, digits: int = 1, signed: bool = False) -> str:
    return f"{values.mean():{'+' if signed else ''}.{digits}f} ± {half_width(values):.{digits}f}"


def with_deviation(values: Any, digits: int = 1) -> str:
    """Mean ± sample standard deviation, or the only value; n/a if any value is missing."""
    array = np.asarray(values, float)
    if len(array) == 0 or np.isnan(array).any():
        return "n/a"
    mean = f"{array.mean():.{digits}f}"
    return mean if len(array) == 1 else f"{mean} ± {array.std(ddof=1):.{digits}f}"
