"""Whether the rows bear out that one label of a group holds: at least one, or exactly one."""

import math

import numpy as np
from scipy.stats import binom

from .thresholds import FALSE_DISCOVERY, Thresholds

_RESOLUTION = 0.1
"""A group is refused if unknown labels could hide that this share of the rows has no member."""
_SIGMAS = 3


def group_holds(members: np.ndarray, exclusive: bool, log_tries: float, limits: Thresholds) -> bool:
    """`members` is [labels, rows]. The group is one of exp(`log_tries`) that could be found."""
    members = members.compress((members >= 0).any(0), axis=1)
    on, off, rows = members == 1, members == 0, members.shape[1]
    count = on.sum(0, dtype=np.int16)
    doubles = int((count > 1).sum()) if exclusive else 0
    exceptions = doubles + int(off.all(0).sum())
    support = int((count > 0).sum()) - doubles
    # Members that were seen once foretell as many rows with a member never seen (Good-Turing).
    unseen = int((on.sum(1) == 1).sum())
    if support < limits.support or exceptions + unseen > limits.tolerance * rows:
        return False

    on_rate, off_rate = on.mean(1), off.mean(1)
    by_chance = off_rate.prod() + (_two_or_more(on_rate) if exclusive else 0)
    if binom.logcdf(exceptions, rows, min(1, by_chance)) > math.log(FALSE_DISCOVERY) - log_tries:
        return False

    known = on_rate + off_rate
    if (known == 1).all():
        return True
    empty, error = _share_without_member(on, known)
    complete = int((members >= 0).all(0).sum())
    # n rows without an exception bound the share of exceptions by 3/n: the rule of three.
    resolved = min(_SIGMAS * error, 3 / max(1, complete)) <= _RESOLUTION
    broken = empty + doubles / rows / known.mean() ** 2
    return resolved and broken <= limits.tolerance + _SIGMAS * error


def _two_or_more(rates: np.ndarray) -> float:
    """The chance that at least two of these independent events happen."""
    none, one = 1.0, 0.0
    for rate in rates.tolist():
        none, one = none * (1 - rate), one * (1 - rate) + none * rate
    return max(0.0, 1 - none - one)


def _share_without_member(on: np.ndarray, known: np.ndarray) -> tuple[float, float]:
    """That share, and the standard error that unknown labels add.

    In a large group some member is unknown in every row, so no row is seen to be an exception.
    Weighting by the inverse of the share that is `known` makes ∏(1 − member) unbiased, if labels
    are unknown at random.
    """
    empty = np.ones(on.shape[1])
    for seen, share in zip(on, known, strict=True):
        if share:
            empty[seen] *= 1 - 1 / share
    return float(empty.mean()), math.sqrt(max(0, (empty**2 - empty).mean()) / len(empty))
