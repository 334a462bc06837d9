"""Carries each split of a model's trees back through the preprocessing, to one of the inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

import bench

from .missing_values import turns_at_gaps
from .plain_splits import with_plain_splits
from .preprocessing import Preprocessing
from .tree_nodes import Nodes, nodes_of

_HALVINGS = 32
"""Of the list of all float32 numbers. It ends at two neighbours, so thresholds are exact."""
_CHECKS = 32
_TIES = ("own leaves", "all leaves", "chance")
"""Each allows for more than the one before."""

GoesLeft = Callable[[np.ndarray, np.ndarray], np.ndarray]


def trees_of(classifier: Any, before: Preprocessing, multilabel: bool) -> bench.Trees | None:
    """None for other models, and where a step mixes features or does not keep their order."""
    if not before.can_be_probed or (found := nodes_of(classifier, multilabel)) is None:
        return None
    if not isinstance(classifier, HistGradientBoostingClassifier):
        return on_inputs(*found, before, np.float32)
    # It encodes its categories itself.
    own = SimpleNamespace(transform=partial(classifier._preprocess_X, reset=False))
    return on_inputs(*found, Preprocessing(before.inputs, [*before.steps, own]), np.float64)


def on_inputs(
    nodes: Nodes, roots: np.ndarray, before: Preprocessing, precision: type
) -> bench.Trees | None:
    """`before` gives the columns that the nodes test, and they compare in `precision`."""
    inputs, table, start = before.inputs, before.inputs.table, before(before.base)[0]
    owner = np.arange(inputs.width) if table is None else table.owner.numpy()
    is_category = owner < 0 if table is None else table.is_category.numpy()[owner]
    source = (~np.isclose(before.raised, start, 0, 0, equal_nan=True)).argmax(0)
    ends = np.stack([start, before.raised[source, np.arange(len(start))]])
    if (np.isnan(ends).sum(0) == 1)[~is_category[source]].any():  # such as a root of negatives
        return None
    on_numbers = nodes.splits[~is_category[source[nodes.column[nodes.splits]]]]
    nodes = with_plain_splits(nodes, on_numbers, precision)
    goes_left = partial(nodes.goes_left, precision=precision)
    splits, column, feature = nodes.splits, nodes.column, source[nodes.column]
    threshold, children = np.full(len(feature), np.inf, np.float32), nodes.children.copy()

    at = splits[~is_category[feature[splits]]]
    low_is_left = goes_left(at, start[column[at]])
    threshold[at] = _bisect(before, goes_left, at, feature[at], column[at], nodes.threshold[at])
    children[at] = np.where(low_is_left[:, None], children[at], children[at, ::-1])
    x, columns = before.checks[0][:_CHECKS], before.checks[1][:_CHECKS]
    as_low = x.numpy()[:, feature[at]] <= threshold[at]
    if (goes_left(at, columns[:, column[at]]) != (as_low == low_is_left)).any():
        return None

    tests = np.column_stack([feature, threshold, children])
    at = splits[is_category[feature[splits]]]
    tests = _with_category_chains(tests, at, nodes, before, goes_left)
    if len(inputs.lacking):
        turns = turns_at_gaps(before, lambda columns: goes_left(splits, columns[:, column[splits]]))
        if turns is None:
            return None
        # A split that treats a gap otherwise than a low value first asks whether there is one.
        for tested, turning in zip(inputs.lacking.tolist(), turns, strict=True):
            at = splits[turning]
            other_way = nodes.children[at, goes_left(at, start[column[at]]).astype(int)]
            moved = len(tests) + np.arange(len(at))
            tests = np.concatenate([tests, tests[at]])
            tests[at, :2] = tested, float(inputs.floor[tested])
            tests[at, 2], tests[at, 3] = other_way, moved
    listed, added = torch.from_numpy(tests), len(tests) - len(feature)
    return bench.Trees(
        roots=torch.from_numpy(roots),
        feature=listed[:, 0].long(),
        threshold=listed[:, 1].float(),
        children=listed[:, 2:].long().contiguous(),
        value=torch.from_numpy(np.pad(nodes.value, ((0, added), (0, 0)))).float(),
        ties="own leaves",
        content=torch.from_numpy(np.pad(nodes.content, (0, added))),
    )


def _with_category_chains(
    tests: np.ndarray, at: np.ndarray, nodes: Nodes, before: Preprocessing, goes_left: GoesLeft
) -> np.ndarray:
    """Makes each of the splits `at` a chain of nodes that test one category each.

    A row of `tests` has a node's input, its threshold and its two children.
    """
    if len(at) == 0:
        return tests
    assert before.inputs.table is not None
    owner, added, count = before.inputs.table.owner.numpy(), [], len(tests)
    alike = np.where(nodes.is_coded[at], at, -1)  # a forest repeats a few splits very often
    keys = [nodes.column[at], nodes.threshold[at], nodes.missing_left[at], alike]
    for places in pd.Series(at).groupby(keys).indices.values():
        same = at[places]
        members = np.flatnonzero(owner == owner[int(tests[same[0], 0])])
        left = goes_left(same[:1], before.raised[members, nodes.column[same[0]], None])[:, 0]
        few_go_left = bool(2 * left.sum() <= len(members))
        few, many = nodes.children[same].T if few_go_left else nodes.children[same].T[::-1]
        test = np.column_stack(np.broadcast_arrays(0, np.inf, many, many))
        for number, member in enumerate(members[left == few_go_left]):
            if number:
                added.append(test)
                many, count = count + np.arange(len(same)), count + len(same)
            test = np.column_stack(np.broadcast_arrays(member, 0.5, many, few))
        tests[same] = test
    return np.concatenate([tests, *added])


def with_base(trees: bench.Trees, base: Tensor) -> bench.Trees:
    """Adds `base` [labels] to the scores, as one more tree that is a single leaf."""
    first = torch.zeros(1, dtype=torch.long)
    leaf = replace(
        trees,
        roots=first,
        feature=first,
        threshold=torch.tensor([torch.inf]),
        children=first.expand(1, 2),
        value=base[None].float(),
        content=first - 1,
    )
    return merged([trees, leaf])


def merged(parts: Sequence[bench.Trees]) -> bench.Trees:
    starts = np.cumsum([0, *(len(part.feature) for part in parts[:-1])]).tolist()
    placed = list(zip(parts, starts, strict=True))
    contents = [part.content for part in parts if part.content is not None]
    return bench.Trees(
        roots=torch.cat([part.roots + start for part, start in placed]),
        feature=torch.cat([part.feature for part in parts]),
        threshold=torch.cat([part.threshold for part in parts]),
        children=torch.cat([part.children + start for part, start in placed]),
        value=torch.cat([part.value for part in parts]),
        doubt=next((part.doubt for part in parts if part.doubt), ""),
        ties=max((part.ties for part in parts), key=_TIES.index),
        error=max(part.error for part in parts),
        content=torch.cat(contents) if len(contents) == len(parts) else None,
    )


def _bisect(
    before: Preprocessing,
    goes_left: GoesLeft,
    at: np.ndarray,
    feature: np.ndarray,
    column: np.ndarray,
    threshold: np.ndarray,
) -> np.ndarray:
    """Bisects each node's threshold in input space. One pass tries all nodes."""
    if len(at) == 0:
        return threshold
    keys = pd.Series(at).groupby([feature, column, threshold]).ngroup().to_numpy()
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    at, feature, column = at[first], feature[first], column[first]
    row = np.arange(len(at)) - np.searchsorted(feature, feature)
    x = before.base.repeat(row.max() + 1, 1)

    def side(values: np.ndarray) -> np.ndarray:
        x[row, feature] = torch.from_numpy(values)
        return goes_left(at, before(x)[row, column])

    low, high = before.inputs.low.numpy()[feature], before.inputs.high.numpy()[feature]
    lowest = side(low)
    never = side(high) == lowest
    low, high = _rank(low), _rank(high)
    for _ in range(_HALVINGS):
        middle = (low + high) // 2
        stays = side(_ranked(middle)) == lowest
        low, high = np.where(stays, middle, low), np.where(stays, high, middle)
    return np.where(never, np.inf, _ranked(low))[same]


def _rank(values: np.ndarray) -> np.ndarray:
    """Each one's place among the float32 numbers, counted from 0."""
    return np.sign(values).astype(np.int64) * np.abs(values).view(np.int32)


def _ranked(ranks: np.ndarray) -> np.ndarray:
    return np.sign(ranks).astype(np.float32) * np.abs(ranks).astype(np.int32).view(np.float32)
