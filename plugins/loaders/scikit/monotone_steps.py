"""Whether each column that trees test follows one feature, and rises or falls with a number.

Only then is a split on a column a split on an input. Probing cannot show that: a step may treat
one rare value otherwise. So it goes by the types of the steps.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import QuantileTransformer

from .preprocessing import Preprocessing
from .stock_code import is_stock

_RESCALING = (
    *(preprocessing.StandardScaler, preprocessing.RobustScaler),
    *(preprocessing.MinMaxScaler, preprocessing.MaxAbsScaler),
    *(preprocessing.PowerTransformer, QuantileTransformer, preprocessing.Binarizer),
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
_RISING = (None, np.log, np.log1p, np.sqrt)

Numbers = list[bool]
"""For each column, whether it may come from a feature that is a number. One may stand for all."""


class _Doubt(Exception):
    pass


def doubt_on_steps(before: Preprocessing, encoded: Sequence[int]) -> str:
    """Empty if that is sure. The classifier itself encodes its columns `encoded`."""
    inputs = before.inputs
    features = inputs.table.features if inputs.table else ()
    categories = {feature.name for feature in features if feature.categories}
    names = inputs.names or [feature.name for feature in features]
    numbers = [name not in categories for name in names] or [True]
    if inputs.table is not None and not inputs.names and inputs.takes_one_hot(inputs.table):
        numbers = [any(numbers)]
    try:
        numbers = _after_all(before.steps, numbers)
    except _Doubt as doubt:
        return str(doubt)
    if any(numbers[at] if len(numbers) > 1 else numbers[0] for at in encoded):
        return "it takes a feature that is a number as categories"
    return ""


def _after_all(steps: Sequence[Any], numbers: Numbers) -> Numbers:
    """Two steps may each keep the order, and yet not the one after the other."""
    may_make_gaps = may_be_sparse = False
    for step in steps:
        parts = list(_parts(step))
        on_numbers = parts if any(numbers) else []
        if may_make_gaps and any(isinstance(part, SimpleImputer) for part in on_numbers):
            raise _Doubt("its SimpleImputer may fill in the root or logarithm of a negative number")
        if may_be_sparse and any(isinstance(part, QuantileTransformer) for part in on_numbers):
            raise _Doubt("its QuantileTransformer may get a sparse matrix, whose zeros it skips")
        numbers = _after(step, numbers)
        may_make_gaps |= any(getattr(part, "func", None) is not None for part in parts)
        may_be_sparse |= any(getattr(part, "sparse_output_", False) for part in parts)
        may_be_sparse |= any(isinstance(part, FeatureUnion) for part in parts)
    return numbers


def _parts(step: Any) -> Iterator[Any]:
    """The step, and all that it holds."""
    yield step
    if isinstance(step, FrozenEstimator):
        yield from _parts(step.estimator)
    elif isinstance(step, Pipeline | ColumnTransformer | FeatureUnion):
        for name in ("steps", "transformers_", "transformer_list"):
            for _, inner, *_ in vars(step).get(name, ()):
                yield from _parts(inner)


def _after(step: Any, numbers: Numbers) -> Numbers:
    if step is None or isinstance(step, str):  # "passthrough"
        return numbers
    name = type(step).__name__
    if not is_stock(step):
        raise _Doubt(f"its step {name} has code of its own, which may not keep the order of values")
    if isinstance(step, FrozenEstimator):
        return _after(step.estimator, numbers)
    if isinstance(step, Pipeline):
        return _after_all([inner for _, inner in step.steps], numbers)
    if isinstance(step, ColumnTransformer):
        return _after_columns(step, numbers)
    if isinstance(step, FeatureUnion):
        parts = [_after(inner, numbers) for _, inner in step.transformer_list]
        return [any(map(any, parts))]
    if isinstance(step, _ENCODERS):
        if any(numbers):
            raise _Doubt(f"its {name} may take a feature that is a number as categories")
        return [False]
    if _rescales(step):
        return numbers
    if isinstance(step, SelectorMixin):
        return _spread(numbers, step.n_features_in_)[step.get_support()].tolist()
    if isinstance(step, SimpleImputer) and _is_no_number(step.missing_values):
        keeps_columns = len(step.get_feature_names_out()) == len(numbers) and not step.add_indicator
        return numbers if keeps_columns else [any(numbers)]
    raise _Doubt(f"its step {name} is not known to keep the order of each feature's values")


def _after_columns(step: ColumnTransformer, numbers: Numbers) -> Numbers:
    given, outputs = _spread(numbers, step.n_features_in_), []
    for name, inner, _ in step.transformers_:
        place = step.output_indices_[name]
        if width := place.stop - place.start:
            its = _after(inner, given[step._transformer_to_input_indices[name]].tolist())
            outputs += _spread(its, width).tolist()
    return outputs


def _spread(numbers: Numbers, width: int) -> np.ndarray:
    return np.array(numbers if len(numbers) == width else [any(numbers)] * width)


def _rescales(step: Any) -> bool:
    if isinstance(step, preprocessing.FunctionTransformer):
        return any(step.func is function for function in _RISING) and not step.kw_args
    if isinstance(step, preprocessing.KBinsDiscretizer):
        return step.encode == "ordinal"
    return isinstance(step, _RESCALING)


def _is_no_number(value: Any) -> bool:
    return isinstance(value, str) or bool(pd.isna(value))
