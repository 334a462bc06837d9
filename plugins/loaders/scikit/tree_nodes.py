"""The nodes of scikit-learn's trees, forests and boosting, on the classifier's own columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import ensemble, tree

_TREES = (tree.DecisionTreeClassifier, tree.ExtraTreeClassifier)
_FORESTS = (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)
_NEARLY_EVEN = 2.0**-24
"""One step of float32 at ½. `Trees.rounding` allows a leaf to be off by eight."""


@dataclass(frozen=True)
class Nodes:
    column: np.ndarray
    threshold: np.ndarray
    """The highest value that goes left."""
    children: np.ndarray
    """[nodes, 2]. A leaf is its own child twice."""
    value: np.ndarray
    codes: np.ndarray
    """Of objects: the codes that go left, or None where the threshold decides."""
    missing_left: np.ndarray
    """Whether NaN goes left."""
    as_missing: np.ndarray
    """[nodes, k]: numbers that go where NaN does."""
    content: np.ndarray
    """As in `bench.Trees`."""

    @cached_property
    def is_coded(self) -> np.ndarray:
        return np.array([codes is not None for codes in self.codes])

    @cached_property
    def splits(self) -> np.ndarray:
        """The nodes that are no leaves."""
        return np.flatnonzero(self.children[:, 0] != np.arange(len(self.column)))

    def goes_left(self, at: np.ndarray, values: np.ndarray, precision: type) -> np.ndarray:
        """For the nodes `at` [n], and values [..., n] of their columns."""
        values = values.astype(precision)
        left = values <= self.threshold[at]
        for place in np.flatnonzero(self.is_coded[at]):
            left[..., place] = np.isin(np.floor(values[..., place]), self.codes[at[place]])
        is_missing = np.isnan(values) | (values[..., None] == self.as_missing[at]).any(-1)
        return np.where(is_missing, self.missing_left[at], left)


def nodes_of(classifier: Any, multilabel: bool) -> tuple[Nodes, np.ndarray] | None:
    """All the trees as one, and their roots. None for another kind of model."""
    trees = _trees(classifier, multilabel)
    return join_trees(trees) if trees else None


def is_forest(classifier: Any) -> bool:
    """Whether its leaves add up to probabilities. One tree counts as a forest."""
    return isinstance(classifier, (*_TREES, *_FORESTS))


def join_trees(trees: Sequence[Nodes]) -> tuple[Nodes, np.ndarray]:
    sizes = [len(one.column) for one in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    joined = {f.name: np.concatenate([getattr(t, f.name) for t in trees]) for f in fields(Nodes)}
    joined["children"] += np.repeat(roots, sizes)[:, None]
    return Nodes(**joined), roots


def children_of(left: np.ndarray, right: np.ndarray, is_leaf: np.ndarray) -> np.ndarray:
    return np.where(is_leaf, np.arange(len(left)), [left, right]).T


def code_sets(count: int, sets: Mapping[int, Any]) -> np.ndarray:
    """`Nodes.codes` for `count` nodes, from the codes of those that have any."""
    codes = np.full(count, None, object)
    for node, its in sets.items():
        codes[node] = np.asarray(its, np.int64)
    return codes


def set_bits(words: np.ndarray) -> np.ndarray:
    """The members of a bitset in 32-bit words."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def _trees(model: Any, multilabel: bool) -> list[Nodes]:
    if is_forest(model):
        members = model.estimators_ if isinstance(model, _FORESTS) else [model]
        return [_voting(one, _shares_apart(one, multilabel) / len(members)) for one in members]
    if isinstance(model, ensemble.AdaBoostClassifier) and type(model.estimators_[0]) in _TREES:
        count = len(model.classes_)
        votes = np.where(np.eye(count), 1, -1 / (count - 1)) / model.estimator_weights_.sum()
        members = zip(model.estimators_, model.estimator_weights_, strict=False)
        return [_plain(one, say * votes[_shares(one, False).argmax(1)]) for one, say in members]
    if isinstance(model, ensemble.GradientBoostingClassifier):
        return [
            _plain(one, model.learning_rate * one.tree_.value[:, 0] * _share_of(model, at))
            for (_, at), one in np.ndenumerate(model.estimators_)
        ]
    if isinstance(model, ensemble.HistGradientBoostingClassifier):
        members = [(at, one) for stage in model._predictors for at, one in enumerate(stage)]
        return [_binned(one, _share_of(model, at)) for at, one in members]
    return []


def _shares(member: Any, multilabel: bool) -> np.ndarray:
    value = member.tree_.value
    return value[:, :, -1] - 0.5 if multilabel else value[:, 0]


def _shares_apart(member: Any, multilabel: bool) -> np.ndarray:
    """A leaf that is only nearly even stays uneven in float32, or it would be taken for a tie."""
    shares, own = _shares(member, multilabel), member.tree_.value
    last = own[:, :, -1]
    is_nearly_even = (abs(last - 0.5) < _NEARLY_EVEN) & (own % 0.5 != 0).any(2)
    if multilabel:
        return np.where(is_nearly_even, _NEARLY_EVEN, shares)
    if shares.shape[1] != 2:
        return shares
    return np.where(is_nearly_even, [0.5 - _NEARLY_EVEN, 0.5 + _NEARLY_EVEN], shares)


def _share_of(booster: Any, output: int) -> np.ndarray:
    """[classes]: how the tree of that output counts. Two classes have one tree."""
    classes = len(booster.classes_)
    return np.array([-0.5, 0.5]) if classes == 2 else np.eye(classes)[output]


def _plain(member: Any, value: np.ndarray) -> Nodes:
    own = member.tree_
    return Nodes(
        column=own.feature.clip(0),
        threshold=own.threshold,
        children=children_of(own.children_left, own.children_right, own.children_left < 0),
        value=value,
        codes=code_sets(len(value), {}),
        missing_left=own.missing_go_to_left == 1,
        as_missing=np.zeros((len(value), 0)),
        content=_same_rows(own.value.reshape(len(value), -1)),
    )


def _voting(member: Any, value: np.ndarray) -> Nodes:
    """A tree of a forest, which adds up its leaves' shares as they are."""
    nodes, is_vote = _plain(member, value), (member.tree_.value % 0.5 == 0).all((1, 2))
    return replace(nodes, content=np.where(is_vote, -2 - nodes.content, nodes.content))


def _same_rows(rows: np.ndarray) -> np.ndarray:
    """A number that equal rows share. Several times faster than `np.unique` along an axis."""
    order = np.lexsort(rows.T)
    numbers = np.zeros(len(rows), np.int64)
    numbers[order[1:]] = (rows[order[1:]] != rows[order[:-1]]).any(1).cumsum()
    return numbers


def _binned(predictor: Any, share: np.ndarray) -> Nodes:
    own, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
    coded = np.flatnonzero(own["is_categorical"]).tolist()
    return Nodes(
        column=own["feature_idx"],
        threshold=own["num_threshold"],
        children=children_of(own["left"], own["right"], own["is_leaf"] == 1),
        value=own["value"][:, None] * share,
        codes=code_sets(len(own), {at: set_bits(bitsets[own["bitset_idx"][at]]) for at in coded}),
        missing_left=own["missing_go_to_left"] == 1,
        as_missing=np.zeros((len(own), 0)),
        content=np.arange(len(own)),
    )
