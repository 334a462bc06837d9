"""The leaves that one sample can reach within a radius, each tree taken alone."""

import math
from dataclasses import dataclass

import numpy as np

from .splits import Splits, Start

NO_SPLIT = -1
_LEAST_COST = 1e-300
"""A square may underflow, and a crossing is known by its cost."""


@dataclass(frozen=True)
class Leaves:
    """One row for each path to a leaf, in the order of the trees."""

    tree: np.ndarray
    node: np.ndarray
    value: np.ndarray
    content: np.ndarray
    """Those of its node."""
    splits: np.ndarray
    """[paths, k]: those on the way at which either side can be taken, and then `NO_SPLIT`."""
    crosses: np.ndarray
    """[paths, k]: whether it takes the other side there than the sample."""

    def __getitem__(self, rows: np.ndarray) -> "Leaves":
        return Leaves(**{name: values[rows] for name, values in vars(self).items()})

    @property
    def firsts(self) -> np.ndarray:
        """Each tree's first row."""
        return np.flatnonzero(np.diff(self.tree, prepend=-1))

    def of_tree(self, reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each path, `values` [paths] reduced over its tree."""
        firsts = self.firsts
        return reduce.reduceat(values, firsts).repeat(np.diff(firsts, append=len(values)), 0)


def reachable(splits: Splits, start: Start, budget: float, most: float) -> Leaves | None:
    """Walks down all trees at once. None if there are over `most` paths."""
    node, tree = splits.roots, np.arange(len(splits.roots))
    spent, forks = np.zeros(len(node)), np.zeros(len(node), int)
    # For each path that is under way: its forks, and what crossing cost there, or else 0.
    passed, costs = np.empty((len(node), 0), int), np.empty((len(node), 0))
    ended: list[tuple[np.ndarray, ...]] = []
    count = 0
    while len(node):
        if (ends := splits.is_leaf[node]).any():
            ended.append((tree[ends], node[ends], passed[ends], costs[ends] > 0))
            count += len(ended[-1][0])
            state = node, tree, spent, forks, passed, costs
            node, tree, spent, forks, passed, costs = (one[~ends] for one in state)
        side = splits.own_side(node, start)
        cost = splits.crossing_cost(node, side, start)
        at = np.flatnonzero(cost <= budget)
        total = cost[at]
        if splits.order != math.inf:  # a feature that has been changed costs only the further way
            own = (
                splits.group[splits.feature[passed[at]]]
                == splits.group[splits.feature[node[at]], None]
            )
            total = spent[at] + (total - (costs[at] * own).max(1, initial=0)).clip(0)
            at, total = at[total <= budget], total[total <= budget]
        if count + len(node) + len(at) > most:
            return None
        if len(at) and forks[at].max() == passed.shape[1]:
            passed, costs = _widened(passed, NO_SPLIT), _widened(costs, 0)
        passed[at, forks[at]] = node[at]
        crossed = costs[at]
        crossed[np.arange(len(at)), forks[at]] = cost[at].clip(_LEAST_COST)
        forks[at] += 1
        node = np.concatenate(
            [splits.children[node, side], splits.children[node[at], 1 - side[at]]]
        )
        tree, forks, passed = (np.concatenate([one, one[at]]) for one in (tree, forks, passed))
        spent, costs = np.concatenate([spent, total]), np.concatenate([costs, crossed])
    return _joined(splits, ended, passed.shape[1])


def _widened(rows: np.ndarray, fill: int, width: int | None = None) -> np.ndarray:
    wide = np.full((len(rows), rows.shape[1] + 1 if width is None else width), fill, rows.dtype)
    wide[:, : rows.shape[1]] = rows
    return wide


def _joined(splits: Splits, ended: list[tuple[np.ndarray, ...]], width: int) -> Leaves:
    tree, nodes, passed, crosses = zip(*ended, strict=True)
    node = np.concatenate(nodes)
    leaves = Leaves(
        np.concatenate(tree),
        node,
        splits.value[node].astype(np.float64),
        splits.content[node],
        np.concatenate([_widened(part, NO_SPLIT, width) for part in passed]),
        np.concatenate([_widened(part, False, width) for part in crosses]),
    )
    return leaves[leaves.tree.argsort(kind="stable")]
