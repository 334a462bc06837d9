"""The nodes of scikit-learn's trees, forests and boosting, on the classifier's own columns."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from sklearn import ensemble, tree

_TREES = (tree.DecisionTreeClassifier, tree.ExtraTreeClassifier)
_FORESTS = (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)


@dataclass(frozen=True)
class Nodes:
    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    """[nodes, 2]. A leaf is its own child twice."""
    value: np.ndarray
    codes: np.ndarray
    """[nodes, 8]: a bit for each code that goes left. All 0 where the threshold decides."""
    missing_left: np.ndarray
    """Whether NaN goes left."""

    def goes_left(self, at: np.ndarray, values: np.ndarray, precision: type) -> np.ndarray:
        """For the nodes `at` [n], and values [..., n] of their columns."""
        left = values.astype(precision) <= self.threshold[at]
        if (coded := self.codes[at].any(1)).any():
            code = np.nan_to_num(values[..., coded], nan=255).astype(int)
            left[..., coded] = self.codes[at[coded], code // 32] >> code % 32 & 1
        return np.where(np.isnan(values), self.missing_left[at], left)


def nodes_of(classifier: Any, multilabel: bool) -> tuple[Nodes, np.ndarray] | None:
    """All the trees as one, and their roots. None for another kind of model."""
    if not (trees := _trees(classifier, multilabel)):
        return None
    sizes = [len(one.column) for one in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    joined = {f.name: np.concatenate([getattr(t, f.name) for t in trees]) for f in fields(Nodes)}
    joined["children"] += np.repeat(roots, sizes)[:, None]
    return Nodes(**joined), roots


def _trees(model: Any, multilabel: bool) -> list[Nodes]:
    if isinstance(model, (*_TREES, *_FORESTS)):
        members = model.estimators_ if isinstance(model, _FORESTS) else [model]
        return [_plain(one, _shares(one, multilabel) / len(members)) for one in members]
    if isinstance(model, ensemble.AdaBoostClassifier) and type(model.estimators_[0]) in _TREES:
        votes = np.eye(len(model.classes_))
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


def _share_of(booster: Any, output: int) -> np.ndarray:
    """[classes]: how the tree of that output counts. Two classes have one tree."""
    classes = len(booster.classes_)
    return np.array([-0.5, 0.5]) if classes == 2 else np.eye(classes)[output]


def _plain(member: Any, value: np.ndarray) -> Nodes:
    own = member.tree_
    children = _children(own.children_left, own.children_right, own.children_left < 0)
    codes, missing_left = np.zeros((len(value), 8), np.uint32), own.missing_go_to_left == 1
    return Nodes(own.feature.clip(0), own.threshold, children, value, codes, missing_left)


def _binned(predictor: Any, share: np.ndarray) -> Nodes:
    own = predictor.nodes
    codes, coded = np.zeros((len(own), 8), np.uint32), own["is_categorical"] == 1
    codes[coded] = predictor.raw_left_cat_bitsets[own["bitset_idx"][coded]]
    children = _children(own["left"], own["right"], own["is_leaf"] == 1)
    value = own["value"][:, None] * share
    missing_left = own["missing_go_to_left"] == 1
    return Nodes(own["feature_idx"], own["num_threshold"], children, value, codes, missing_left)


def _children(left: np.ndarray, right: np.ndarray, is_leaf: np.ndarray) -> np.ndarray:
    return np.where(is_leaf, np.arange(len(left)), [left, right]).T
