"""Whether a pipeline's steps are known to be linear in a module's inputs, as certificates need.

Probing cannot show it: a step may clip, or treat one value apart, where no probe falls.
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn import decomposition, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.random_projection import BaseRandomProjection

from .encoders import ColumnTracer, Origins
from .preprocessing import Preprocessing
from .stock_code import is_stock

_LINEAR = (
    *(preprocessing.StandardScaler, preprocessing.RobustScaler),
    *(preprocessing.MinMaxScaler, preprocessing.MaxAbsScaler),
    *(decomposition.PCA, decomposition.IncrementalPCA, decomposition.TruncatedSVD),
    *(LinearDiscriminantAnalysis, BaseRandomProjection, SelectorMixin),
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
_MOST_CODES = 10_000
"""Of a whole number that an encoder gets, since each is tried."""
_ROUNDING = 1e-9


def is_surely_linear(before: Preprocessing) -> bool:
    """Any function of one category is linear in its one-hot, so encoders of those count too."""
    if not all(map(_is_linear_or_an_encoder, before.steps)):
        return False
    tracer, origins = _Encoded(), Origins(before.inputs.columns)
    for step in before.steps:
        origins = tracer.through(step, origins)
    features = {before.inputs.feature_of(origin) for origin in tracer.encoded}
    return all(at is not None and _is_linear_in(before, at) for at in features)


class _Encoded(ColumnTracer):
    def __init__(self) -> None:
        super().__init__()
        self.encoded: Origins = []
        """The columns that encoders get."""

    def _note(self, encoder: Any, origins: Origins) -> None:
        self.encoded += origins


def _is_linear_or_an_encoder(step: Any) -> bool:
    if step is None or isinstance(step, str):  # "passthrough" or "drop"
        return True
    if not is_stock(step):
        return False
    if isinstance(step, FrozenEstimator):
        return _is_linear_or_an_encoder(step.estimator)
    if isinstance(step, Pipeline | FeatureUnion | ColumnTransformer):
        lists = (getattr(step, name, ()) for name in ("steps", "transformer_list", "transformers_"))
        return all(_is_linear_or_an_encoder(part[1]) for parts in lists for part in parts)
    if isinstance(step, preprocessing.FunctionTransformer):
        return step.func is None
    if isinstance(step, SimpleImputer):  # text can match only a category
        return isinstance(step.missing_values, str) or bool(pd.isna(step.missing_values))
    return isinstance(step, _LINEAR + _ENCODERS) and not getattr(step, "clip", False)


def _is_linear_in(before: Preprocessing, at: int) -> bool:
    """Whether the columns are linear in the encoded feature at that position."""
    table = before.inputs.table
    assert table is not None
    feature = table.features[at]
    low, high = feature.bounds
    if feature.categories or low == high:
        return True
    if feature.kind != "integer" or high - low > _MOST_CODES:
        return False
    x = before.base.repeat(int(high - low) + 1, 1)
    x[:, table.first[at]] = low + torch.arange(len(x), dtype=torch.float64)
    columns = before(x)
    line = np.linspace(columns[0], columns[-1], len(x))
    return bool((abs(columns - line) <= _ROUNDING * abs(columns[-1] - columns[0])).all())
