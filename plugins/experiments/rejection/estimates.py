"""Means and paired differences of what each sample adds, with 95% intervals, in percent."""

from dataclasses import dataclass

import numpy as np

import bench


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    p: float
    """Two-sided, against a true value of 0."""


def share(held: np.ndarray) -> Estimate:
    """From `held` [seeds, samples], each 1, 0 or a chance."""
    from scipy.stats import binomtest  # slow to import

    if _needs_approximation(held):
        estimate = _crossed(held)
        return Estimate(estimate.value, max(estimate.low, 0), min(estimate.high, 100), np.nan)
    low, high = binomtest(round(held[0].sum()), held.shape[1]).proportion_ci(method="exact")
    return Estimate(100 * held.mean(), 100 * low, 100 * high, np.nan)


def difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """`first` − `second`, both [seeds, samples]. For one seed, by McNemar's exact test."""
    from scipy.stats import binomtest

    change = first - second
    if _needs_approximation(change):
        return _crossed(change)
    lost, gained = (round((sign * change[0]).clip(0).sum()) for sign in (-1, 1))
    p = binomtest(gained, lost + gained).pvalue if lost + gained else 1.0
    return Estimate(100 * change.mean(), *bench.paired_interval(lost, gained, change.shape[1]), p)


def _needs_approximation(values: np.ndarray) -> bool:
    """The exact methods take one line of whole numbers. Seeds that all agree are one line."""
    countable = (values == values[0]).all() and (values == values.round()).all()
    return not countable and sum(variance for variance, _ in _variances(values)) > 0


def _variances(values: np.ndarray) -> list[tuple[float, int]]:
    """Of the grand mean, by the seeds' means and by the samples', with degrees of freedom."""
    means = [line for line in (values.mean(1), values.mean(0)) if len(line) > 1]
    return [(line.var(ddof=1) / len(line), len(line) - 1) for line in means]


def _crossed(values: np.ndarray) -> Estimate:
    """Clark's (1973) min F′, for seeds and samples that are both drawn at random.

    Every seed meets the same samples, so the entries are not independent. The two variances each
    hold the interaction, which is thus counted twice: the interval errs on the wide side.
    """
    from scipy.stats import t

    parts = _variances(values)
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / own for part, own in parts)  # Satterthwaite
    mean, error = 100 * values.mean(), 100 * variance**0.5
    reach = t.ppf(0.975, freedom) * error
    return Estimate(mean, mean - reach, mean + reach, 2 * t.sf(abs(mean) / error, freedom))
