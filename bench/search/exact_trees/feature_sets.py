"""In L0: the cheap bound again, for each set of features that may change together.

The program is weakest there, since its relaxation changes many features by a little each.
"""

import math
from itertools import combinations

import numpy as np

from .goals import Goal
from .leaves import Leaves
from .splits import Splits

_MOST_CELLS = 2**23
"""Sets times leaves. More would take longer than the program's first node."""


def within_sets(splits: Splits, leaves: Leaves, goal: Goal, size: int) -> Leaves | None:
    """The leaves that can be part of the goal if `size` features change. None if none can."""
    path, depth = leaves.crosses.nonzero()
    changed = splits.group[splits.feature[leaves.splits[path, depth]]]
    groups, group = np.unique(changed, return_inverse=True)
    if not 0 < size < len(groups) or math.comb(len(groups), size) * len(leaves.node) > _MOST_CELLS:
        return leaves
    needs = np.zeros((len(leaves.node), len(groups)), np.float32)
    needs[path, group] = 1
    sets = np.array(list(combinations(range(len(groups)), size)))
    unchanged = np.ones((len(groups), len(sets)), np.float32)
    unchanged[sets.T, np.arange(len(sets))] = 0
    useful = needs @ unchanged == 0  # [paths, sets]
    for gains in goal.gains(leaves).T:
        gains = np.where(useful, gains[:, None], -np.inf)
        best = np.maximum.reduceat(gains, leaves.firsts)
        spare = best.sum(0) + goal.doubt
        enough = spare >= 0
        useful = best[:, enough][leaves.tree] - gains[:, enough] <= spare[enough]
    part = leaves[useful.any(1)]
    return part if len(part.firsts) == len(leaves.firsts) else None
