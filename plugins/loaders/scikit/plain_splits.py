"""Rewrites splits that are no single threshold on a number as small trees of thresholds.

A set of codes sends several intervals left, and a number that stands for a missing value may go
the other way than its neighbours.
"""

from dataclasses import replace

import numpy as np

from .tree_nodes import Nodes, code_sets

Split = tuple[float, int, int, bool]
"""Its threshold, its two children, and whether NaN goes left."""


def with_plain_splits(nodes: Nodes, at: np.ndarray, precision: type) -> Nodes:
    """The same function, in which the splits `at` only compare. New nodes come after the old."""
    at = at[nodes.is_coded[at] | ~np.isnan(nodes.as_missing[at]).all(1)]
    count = len(nodes.column)
    sources, added = list(range(count)), list[Split]()
    roots = []
    for node in at.tolist():
        edges, ways, of_nan = _intervals(nodes, node, precision)
        roots.append(_search_tree(edges, ways, of_nan, added, count))
        sources += [node] * (count + len(added) - len(sources))
    plain = replace(
        nodes,
        **{name: getattr(nodes, name)[sources] for name in Nodes.__dataclass_fields__},
    )
    rewritten = [*at.tolist(), *range(count, len(sources))]
    for node, (threshold, left, right, missing_left) in zip(rewritten, roots + added, strict=True):
        plain.threshold[node], plain.missing_left[node] = threshold, missing_left
        plain.children[node] = left, right
    plain.codes[rewritten], plain.as_missing[rewritten] = code_sets(len(rewritten), {}), np.nan
    return plain


def _intervals(nodes: Nodes, node: int, precision: type) -> tuple[list[float], list[int], int]:
    """The top of each interval but the last, each one's child, and one that goes as NaN does."""
    points = nodes.as_missing[node][~np.isnan(nodes.as_missing[node])]
    if nodes.is_coded[node]:
        codes = nodes.codes[node]
        tops, starts = points, np.concatenate([points, codes, codes + 1])
    else:
        tops, starts = np.append(points, nodes.threshold[node]), points
    before_starts = np.nextafter(starts.astype(precision), precision(-np.inf))
    edges = np.unique([-np.inf, *tops, *before_starts, np.inf])
    left = nodes.goes_left(np.array([node]), edges[:, None], precision)[:, 0]
    if (left == left[0]).all():  # the interval that ends at −∞ is then left to NaN
        left[0] = ~left[0]
    changes = np.flatnonzero(left[:-1] != left[1:])
    sides = [*left[changes], left[-1]]
    ways = [int(nodes.children[node, 0 if side else 1]) for side in sides]
    return edges[changes].tolist(), ways, sides.index(nodes.missing_left[node])


def _search_tree(
    edges: list[float], ways: list[int], of_nan: int, added: list[Split], first: int
) -> Split:
    """The root of a binary search. The other nodes join `added`, which is numbered from `first`."""
    middle = len(edges) // 2

    def child(edges: list[float], ways: list[int], of_nan: int) -> int:
        if not edges:
            return ways[0]
        added.append(_search_tree(edges, ways, of_nan, added, first))
        return first + len(added) - 1

    left = child(edges[:middle], ways[: middle + 1], of_nan)
    right = child(edges[middle + 1 :], ways[middle + 1 :], of_nan - middle - 1)
    return edges[middle], left, right, of_nan <= middle
