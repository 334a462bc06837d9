"""Reads a LightGBM model, from the text that its booster saves."""

from functools import cached_property
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy.sparse import issparse

from ..scikit.tree_nodes import Nodes, children_of, code_sets, set_bits
from .model import Categorical, Link, category_codes

_ZERO = float(np.float32(1e-35))
"""LightGBM reads every number up to this size as 0."""
_IS_CATEGORICAL, _DEFAULT_LEFT = 1, 2
"""The bits of a node's `decision_type`. The next two say what is missing."""
_NOTHING_MISSING, _ZERO_MISSING = 0, 1

Section = dict[str, str]


class LightGBMModel:
    """`estimator` is an `LGBMClassifier`, or has its `booster_`."""

    name, version = "LightGBM", lightgbm.__version__
    precision: type = np.float64

    def __init__(self, estimator: Any) -> None:
        self._estimator, self._booster = estimator, estimator.booster_
        # Like `predict`, this stops at the best iteration.
        self._text = self._booster.model_to_string()
        header, *self._trees = self._text.partition("\nend of trees")[0].split("\nTree=")
        self._header = _section(header)
        self.objective, *options = self._header.get("objective", "custom").split()
        self.outputs = int(self._header["num_tree_per_iteration"])
        self.width, self.names = self._booster.num_feature(), self._booster.feature_name()
        if self.names == [f"Column_{at}" for at in range(self.width)]:
            self.names = []
        self.missing = 0.0 if self._parameter("zero_as_missing") == "1" else np.nan
        scale = float(dict(one.partition(":")[::2] for one in options).get("sigmoid", 1))
        if "average_output" in self._header:  # a random forest's margins are still sums
            scale *= self.outputs / max(1, len(self._trees))
        sigmoid, softmax = Link("sigmoid", scale), Link("softmax", scale)
        links = {"binary": sigmoid, "cross_entropy": sigmoid, "multiclass": softmax}
        # With `pred_early_stop`, it leaves out the later trees once a class is far ahead.
        stops = getattr(estimator, "_other_params", {}).get("pred_early_stop")
        self.link = None if stops else links.get(self.objective)

    def predictions(self, given: Any, margin: bool = False) -> np.ndarray:
        if isinstance(given, np.ndarray) and given.dtype.kind != "f":
            given = given.astype(np.float64)  # or it would round them to float32
        return np.asarray(self._booster.predict(given, raw_score=margin, num_threads=1))

    def margins(self, given: Any) -> np.ndarray:
        return self.predictions(given, margin=True).reshape(-1, self.outputs)

    def categorical(self) -> dict[int, Categorical]:
        """It stores the categories of a frame, but not whose they are. Ordered ones are numbers."""
        stored = self._booster.pandas_categorical or []
        if not stored:
            return {
                at: Categorical(values=pd.Index(codes), in_pandas=False)
                for at, codes in self._codes.items()
            }
        listed = self._parameter("categorical_feature").split(",")
        columns = sorted({*self._codes, *(int(one) for one in listed if one.isdigit())})
        if len(columns) != len(stored):
            return {}
        pairs = list(zip(columns, stored, strict=True))
        if not all(self._owns(at, len(values)) for at, values in pairs):
            return {}
        return {
            at: Categorical(
                values=pd.Index(values), in_pandas=True, is_doubtful=self._has_rival(len(values))
            )
            for at, values in pairs
        }

    def columns(self, given: Any) -> np.ndarray:
        if isinstance(given, pd.DataFrame):
            stored = iter(self._booster.pandas_categorical or ())
            columns = [
                category_codes(cells, _index(next(stored, None)))
                if isinstance(cells.dtype, pd.CategoricalDtype)
                else cells.to_numpy(np.float64, na_value=np.nan)
                for _, cells in given.items()
            ]
            given = np.stack(columns, 1)
        values = np.array(given.toarray() if issparse(given) else given, np.float64)
        values[np.abs(values) <= _ZERO] = 0
        coded = list(self._codes)
        values[:, coded] = np.trunc(values[:, coded])
        return values

    def trees(self, sparse: bool) -> list[Nodes] | None:
        sections = [_section(tree) for tree in self._trees]
        if any(tree.get("is_linear") == "1" for tree in sections):
            return None
        shares = np.eye(self.outputs)
        return [_nodes(tree, shares[at % self.outputs]) for at, tree in enumerate(sections)]

    def weights(self) -> None:
        return None

    def use_one_thread(self) -> None:
        self._estimator.n_jobs = 1

    @cached_property
    def _codes(self) -> dict[int, list[int]]:
        """Those that each categorical column had in training. A number has [low:high] instead."""
        return {
            at: sorted(code for code in map(int, info.split(":")) if code >= 0)
            for at, info in enumerate(self._header["feature_infos"].split())
            if info != "none" and not info.startswith("[")
        }

    def _owns(self, column: int, count: int) -> bool:
        """Whether `count` stored categories fit its codes, and no numeric column's fit better."""
        highest = max(self._codes.get(column, ()), default=0)
        return highest == count - 1 or (highest < count and not self._has_rival(count))

    def _has_rival(self, count: int) -> bool:
        """Whether a numeric column could be an ordered `Categorical` with `count` values."""
        return f"[0:{count - 1}]" in self._header["feature_infos"].split()

    def _parameter(self, name: str) -> str:
        return self._text.partition(f"\n[{name}: ")[2].partition("]")[0]


def _index(values: list[Any] | None) -> pd.Index | None:
    return None if values is None else pd.Index(values)


def _section(text: str) -> Section:
    return dict(line.partition("=")[::2] for line in text.splitlines())


def _nodes(tree: Section, share: np.ndarray) -> Nodes:
    """The splits come first, and then the leaves. `share` [outputs] marks the tree's output."""
    leaves = np.array(tree["leaf_value"].split(), float)
    splits = len(leaves) - 1

    def field(name: str, kind: type) -> np.ndarray:
        return np.pad(np.array(tree[name].split()[:splits], kind), (0, len(leaves)))

    # A child that is a leaf is written as the complement of its number.
    left, right = (field(name, int) for name in ("left_child", "right_child"))
    left, right = (np.where(child < 0, splits + ~child, child) for child in (left, right))
    threshold, decision = field("threshold", float), field("decision_type", int)
    is_coded, missing = decision & _IS_CATEGORICAL > 0, decision >> 2 & 3
    # Where training saw no missing value, NaN is read as 0. Among categories it goes right.
    missing_left = np.where(
        missing == _NOTHING_MISSING, threshold >= 0, decision & _DEFAULT_LEFT > 0
    )
    sets = {int(at): _category_set(tree, int(threshold[at])) for at in np.flatnonzero(is_coded)}
    return Nodes(
        column=field("split_feature", int),
        threshold=threshold,
        children=children_of(left, right, np.arange(len(left)) >= splits),
        value=np.pad(leaves, (splits, 0))[:, None] * share,
        codes=code_sets(len(left), sets),
        missing_left=missing_left & ~is_coded,
        as_missing=np.where((missing == _ZERO_MISSING) & ~is_coded, 0.0, np.nan)[:, None],
        content=np.arange(len(left)),
    )


def _category_set(tree: Section, number: int) -> np.ndarray:
    start, end = map(int, tree["cat_boundaries"].split()[number : number + 2])
    return set_bits(np.array(tree["cat_threshold"].split()[start:end], np.uint32))
