"""Implications and exclusions between two labels, from the rows where both are known."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from .thresholds import FALSE_DISCOVERY, Thresholds

_ROWS_AT_ONCE = 8192
_SHARE_OF_CHANCE = 0.25
"""A rule has at most this share of the exceptions that independent labels would give. Two rare
labels are within any tolerance of excluding each other, even if they meet almost as by chance."""


@dataclass(frozen=True)
class Pairs:
    """Each matrix is [labels, labels], for a label `a` in the row and `b` in the column."""

    size: np.ndarray
    """[labels]: the share of the rows that have the label, among those where it is known."""
    given: np.ndarray
    """P(b | a)"""
    within: np.ndarray
    """Whether `a` may be a child of `b`. One of many children has more noise than the tolerance
    by chance, so this allows three standard deviations more."""
    supported: np.ndarray
    """Whether enough rows have both."""
    implies: np.ndarray
    excludes: np.ndarray


def find_pairs(columns: np.ndarray, thresholds: Thresholds) -> Pairs:
    """From `columns` [labels, N] of 1, 0 and −1 for unknown."""
    both, only, neither = _contingency_tables(columns)
    first, rows = both + only, both + only + only.T + neither
    by_chance = first * first.T / rows.clip(1)
    # Half the statistic of the G-test. The p-value is about the exponential of its negative.
    evidence = sum(xlogy(n, n) for n in (both, only, only.T, neither, rows))
    evidence -= sum(xlogy(n, n) for n in (first, first.T, rows - first, rows - first.T))
    tests = 1.5 * len(columns) ** 2  # two implications and an exclusion for each pair
    dependent = np.greater_equal(evidence, math.log(tests / FALSE_DISCOVERY))
    np.fill_diagonal(dependent, False)

    allowed = thresholds.tolerance * first
    within = (both > only) & (only <= allowed + 3 * np.sqrt(allowed))
    np.fill_diagonal(within, False)
    supported = both >= thresholds.support
    apart = (only >= thresholds.support) & (both <= allowed)
    implies = (
        dependent & supported & (only <= allowed.clip(max=_SHARE_OF_CHANCE * (first - by_chance)))
    )

    # Exceptions are not noise if some label implies `a`, and most of its rows break the rule.
    kinds = implies.T.astype(np.float32)
    within &= kinds @ (only > both).astype(np.float32) == 0
    apart &= kinds @ (both > only).astype(np.float32) == 0
    return Pairs(
        size=both.diagonal() / rows.diagonal().clip(1),
        given=both / first.clip(1),
        within=within,
        supported=supported,
        implies=implies & within,
        excludes=dependent & apart & apart.T & (both <= _SHARE_OF_CHANCE * by_chance),
    )


def _contingency_tables(columns: np.ndarray) -> np.ndarray:
    """[3, labels, labels]: the rows with a and b, with a and not b, and with neither."""
    tables = np.zeros((3, len(columns), len(columns)))
    for start in range(0, columns.shape[1], _ROWS_AT_ONCE):
        block = columns[:, start : start + _ROWS_AT_ONCE]
        on, off = (block == 1).astype(np.float32), (block == 0).astype(np.float32)
        tables[0] += on @ on.T
        tables[1] += on @ off.T
        tables[2] += off @ off.T
    return tables
