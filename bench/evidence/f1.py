"""Macro-F1, with a 95% interval that also holds where labels have few samples or none.

A bootstrap fails there: F1 from a few samples is biased, and resampling adds that bias again.
"""

import numpy as np

from ..data.labels import UNKNOWN
from .statistics import interval

_ROWS_AT_A_TIME = 1000
_MOST_BIAS = 0.2
"""From n samples, F1 is too low on average by less than this over n. It is never too high."""


def macro_f1(predicted: np.ndarray, truth: np.ndarray) -> tuple[float, float, float]:
    """The mean F1 over labels and its interval, in percent, from two arrays [samples, labels].

    Unknown labels are left out. A label that is neither true nor predicted anywhere is left out of
    the mean, and the interval allows it any F1.
    """
    known = truth != UNKNOWN
    true, said = truth == 1, predicted & known
    seen = (true | said).any(0)
    if not seen.any():
        return np.nan, np.nan, np.nan
    true, said = true[:, seen], said[:, seen]
    hits, cases = (true & said).sum(0), (true | said).sum(0)
    mean = float(_f1(hits, cases).mean())
    size = _effective_size(true, said, hits, cases)
    low, high = interval(mean * size, size)
    high = min(high + 100 * float(np.mean(_MOST_BIAS / cases)), 100.0)
    share_seen = float(seen.sum() / known.any(0).sum())
    return 100 * mean, share_seen * low, 100 - share_seen * (100 - high)


def _f1(hits: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """`cases` are the samples for which a label is true or predicted, and `hits` are both."""
    return 2 * hits / (hits + cases)


def _effective_size(
    true: np.ndarray, said: np.ndarray, hits: np.ndarray, cases: np.ndarray
) -> float:
    """How many independent trials would give a share with macro-F1's variance.

    That is Korn and Graubard's (1998) way to an exact interval for a weighted share.
    """
    f1, labels = _f1(hits, cases), len(hits)
    variance = 0.0
    # The delta method, sample by sample, since one mistake may spoil several labels.
    for start in range(0, len(true), _ROWS_AT_A_TIME):
        its_true, its_said = (part[start : start + _ROWS_AT_A_TIME] for part in (true, said))
        change = 2 * (its_true & its_said) - f1 * its_true - f1 * its_said
        variance += np.square(change @ (1 / (hits + cases)) / labels).sum()
    # A label that is always right, or never, shows no spread until half a hit and a miss are added.
    unseen = _variance(hits + 0.5, cases + 1, cases) - _variance(hits, cases, cases)
    variance += unseen.clip(0).sum() / labels**2
    share = _f1(hits + 0.5, cases + 1).mean()
    # Labels that have not yet been seen to fail together may still do so.
    least = share * (1 - share) / (true | said).any(1).sum()
    return float(share * (1 - share) / max(variance, least))


def _variance(hits: np.ndarray, among: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """Of each label's F1 = 2J / (1 + J) over that many cases, where J is `hits / among`."""
    jaccard = hits / among
    return 4 * jaccard * (1 - jaccard) / (1 + jaccard) ** 4 / cases
