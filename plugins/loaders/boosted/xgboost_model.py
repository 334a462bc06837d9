"""Reads an XGBoost model, from the JSON that its booster saves."""

import json
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from scipy.sparse import issparse

from ..scikit.tree_nodes import Nodes, children_of, code_sets
from .model import Categorical, Link, category_codes

_LINKS = {
    "binary:logistic": Link("sigmoid"),
    "reg:logistic": Link("sigmoid"),
    "multi:softprob": Link("softmax"),
    "multi:softmax": Link("softmax"),
}
_DELETED = 2**31 - 1
"""The column of a node that was pruned."""


class XGBoostModel:
    """`estimator` is an `XGBClassifier`, or has its `get_booster`, `missing` and rounds."""

    name, version = "XGBoost", xgboost.__version__
    precision: type = np.float32

    def __init__(self, estimator: Any) -> None:
        self._estimator, self._booster = estimator, estimator.get_booster()
        learner = json.loads(self._booster.save_config())["learner"]
        self.objective = str(learner["objective"]["name"])
        self.link = _LINKS.get(self.objective)
        self.missing = np.nan if estimator.missing is None else float(estimator.missing)
        self.names = list(self._booster.feature_names or ())
        self.width = int(self._booster.num_features())
        sizes = learner["learner_model_param"]
        self.outputs = max(int(sizes["num_class"]), int(sizes["num_target"]))
        self._is_linear = learner["gradient_booster"]["name"] == "gblinear"
        best = getattr(estimator, "best_iteration", None)
        self._rounds = 0 if best is None or self._is_linear else best + 1
        """0 stands for all."""

    def predictions(self, given: Any, margin: bool = False) -> np.ndarray:
        """What the booster returns. It checks the names of a frame's columns."""
        shared = {"validate_features": isinstance(given, pd.DataFrame)}
        if self._is_linear:  # which cannot predict in place
            matrix = xgboost.DMatrix(given, missing=self.missing, nthread=1)
            return self._booster.predict(matrix, output_margin=margin, **shared)
        return self._booster.inplace_predict(
            given.tocsr() if issparse(given) else given,
            iteration_range=(0, self._rounds),
            predict_type="margin" if margin else "value",
            missing=self.missing,
            **shared,
        )

    def margins(self, given: Any) -> np.ndarray:
        return self.predictions(given, margin=True).reshape(-1, self.outputs)

    def categorical(self) -> dict[int, Categorical]:
        found = {}
        for at, kind in enumerate(self._booster.feature_types or ()):
            if kind != "c":
                continue
            if at in self._stored:
                found[at] = Categorical(values=self._stored[at], in_pandas=True)
            elif self.names:  # before version 3.1, the codes are those of each frame
                found[at] = Categorical(values=None, in_pandas=True)
            else:
                codes = pd.Index(sorted(self._codes_in_splits.get(at, ())))
                found[at] = Categorical(values=codes, in_pandas=False)
        return found

    def columns(self, given: Any) -> np.ndarray:
        if not isinstance(given, pd.DataFrame):
            return np.asarray(given.toarray() if issparse(given) else given, np.float64)
        columns = [
            _recoded(cells, self._stored.get(at))
            if isinstance(cells.dtype, pd.CategoricalDtype)
            else cells.to_numpy(np.float64, na_value=np.nan)
            for at, (_, cells) in enumerate(given.items())
        ]
        return np.stack(columns, 1)

    def trees(self, sparse: bool) -> list[Nodes] | None:
        if self._is_linear:
            return None
        model = self._saved()
        count = model["iteration_indptr"][self._rounds or -1]
        weights = model.get("weight_drop", [1.0] * count)  # only dart has them
        # What a sparse matrix leaves out is missing to XGBoost, and not 0.
        as_missing = [] if np.isnan(self.missing) else [float(np.float32(self.missing))]
        as_missing += [0.0] if sparse else []
        members = zip(model["trees"][:count], model["tree_info"], weights, strict=False)
        return [
            _nodes(tree, weight * _leaf_values(tree, output, self.outputs), as_missing)
            for tree, output, weight in members
        ]

    def weights(self) -> np.ndarray | None:
        if not self._is_linear:
            return None
        return np.reshape(self._saved()["weights"], (-1, self.outputs))[:-1]  # the last is the bias

    def use_one_thread(self) -> None:
        self._estimator.n_jobs = 1
        self._booster.set_param("nthread", 1)

    def _saved(self) -> dict[str, Any]:
        """Not kept, since it is many times the booster's size."""
        saved = json.loads(self._booster.save_raw("json"))["learner"]["gradient_booster"]
        return saved | saved.get("gbtree", saved)["model"]

    @cached_property
    def _stored(self) -> dict[int, pd.Index | None]:
        """The values of each column that was a `Categorical`, which it stores since version 3.1."""
        has_some = "c" in (self._booster.feature_types or ()) and not self._is_linear
        if not (has_some and hasattr(self._booster, "get_categories")):
            return {}
        stored = self._booster.get_categories(export_to_arrow=True)
        arrays = [] if stored.empty() else [array for _, array in stored.to_arrow()]
        return {at: _readable(array) for at, array in enumerate(arrays) if array is not None}

    @cached_property
    def _codes_in_splits(self) -> dict[int, set[int]]:
        codes: dict[int, set[int]] = {}
        for tree in self._saved().get("trees", ()):
            for node, its in _category_sets(tree).items():
                codes.setdefault(tree["split_indices"][node], set()).update(its)
        return codes


def _recoded(cells: pd.Series, known: pd.Index | None) -> np.ndarray:
    """XGBoost takes a category that it does not know for the next one in sorted order."""
    codes = category_codes(cells, known)
    if known is not None and (new := np.isnan(codes) & cells.notna().to_numpy()).any():
        order = known.argsort()
        places = known[order].searchsorted(cells[new].to_numpy())
        codes[new] = order[places.clip(max=len(known) - 1)]  # after the last, it fails
    return codes


def _readable(categories: Any) -> pd.Index | None:
    """XGBoost counts characters where it should count bytes, so it garbles all but ASCII."""
    try:
        values = categories.to_pylist()
    except UnicodeDecodeError:
        return None
    if not all(str(value).isascii() for value in values):
        return None
    return pd.Index(categories.to_pandas())  # it refuses integers of another width


def _category_sets(tree: dict[str, Any]) -> dict[int, list[int]]:
    keys = ("categories_nodes", "categories_segments", "categories_sizes")
    splits = zip(*(tree[key] for key in keys), strict=True)
    return {node: tree["categories"][start : start + size] for node, start, size in splits}


def _leaf_values(tree: dict[str, Any], output: int, outputs: int) -> np.ndarray:
    """[nodes, outputs]. Only the rows of leaves mean anything."""
    if int(tree["tree_param"]["size_leaf_vector"]) <= 1:
        return np.array(tree["split_conditions"])[:, None] * np.eye(outputs)[output]
    if "leaf_weights" not in tree:
        return np.reshape(tree["base_weights"], (-1, outputs))
    # Since version 3.2, a leaf has the place of its vector where its right child would be.
    places = np.where(np.array(tree["left_children"]) < 0, tree["right_children"], 0)
    return np.reshape(tree["leaf_weights"], (-1, outputs))[places]


def _nodes(tree: dict[str, Any], value: np.ndarray, as_missing: list[float]) -> Nodes:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    column = np.array(tree["split_indices"])
    is_leaf = (left < 0) | (column >= _DELETED)
    children = children_of(left, right, is_leaf)
    missing_left = np.array(tree["default_left"], bool)
    sets = _category_sets(tree)
    coded = list(sets)  # the listed categories go right
    children[coded], missing_left[coded] = children[coded, ::-1], ~missing_left[coded]
    # It tests x < t in float32, which is x <= the number before t.
    threshold = np.nextafter(np.array(tree["split_conditions"], np.float32), np.float32(-np.inf))
    return Nodes(
        column=np.where(is_leaf, 0, column),
        threshold=threshold.astype(np.float64),
        children=children,
        value=value * is_leaf[:, None],
        codes=code_sets(len(left), sets),
        missing_left=missing_left,
        as_missing=np.tile(as_missing, (len(left), 1)),
        content=np.arange(len(left)),
    )
