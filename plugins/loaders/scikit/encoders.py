"""Follows the user's columns through a pipeline's stock steps, to the encoders that read them."""

from functools import partial
from typing import Any

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

import bench

from ..boosted.boosters import boosted_model
from ..boosted.categories import Column
from ..boosted.model import Boosted, Categorical
from .encoder_inputs import Place, observe

_WRAPPED = ("best_estimator_", "calibrated_classifiers_", "estimators_", "estimator_", "estimator")
"""Where an estimator keeps the fitted ones that get its inputs. The first that it has counts."""
_BOOSTED_BASES = ("XGBModel", "LGBMModel")

Origins = list[str | int | None]
"""The user's column for each of a step's inputs. None, or too few, where that is not known."""


def schema_of(estimator: Any) -> bench.Schema:
    fitted, tracer = _first_fitted(estimator), trace(estimator)
    names = fitted_names(fitted)
    native = [
        bench.Encoding(column=origin, categories=tuple(column.values.tolist()))
        for origin, column in tracer.categorical.items()
        if column.values is not None
    ]
    return bench.Schema(
        columns=names,
        encodings=(*tracer.found.values(), *native),
        classes=tuple(str(one) for one in getattr(fitted, "classes_", ()) if isinstance(one, str)),
        observe=partial(observe, estimator, names, {*tracer.found, *tracer.places}, tracer.kinds),
    )


def trace(estimator: Any) -> "ColumnTracer":
    fitted, tracer = _first_fitted(estimator), ColumnTracer()
    count = getattr(fitted, "n_features_in_", 0)
    tracer.through(estimator, [*(fitted_names(fitted) or range(count))])
    return tracer


def fitted_names(estimator: Any) -> tuple[str, ...]:
    """Empty if it was fitted on an array, for whose columns LightGBM makes up names."""
    names = tuple(map(str, getattr(estimator, "feature_names_in_", ())))
    first = estimator
    while inner := [first[0]] if isinstance(first, Pipeline) else _inner_steps(first):
        first = inner[0]
    model = boosted_model(first)
    return () if model is not None and not model.names else names


def _first_fitted(estimator: Any) -> Any:
    """A wrapper round a fitted model need not be fitted itself."""
    while not hasattr(estimator, "n_features_in_") and (inner := _inner_steps(estimator)):
        estimator = inner[0]
    return estimator


class ColumnTracer:
    def __init__(self) -> None:
        self.found: dict[Place, bench.Encoding] = {}
        self.kinds: set[type] = set()
        """Of the encoders, whether or not their columns are known."""
        self.boosted: list[Boosted] = []
        self.categorical: dict[Column, Categorical] = {}
        """The user's columns that reach a boosted model as its categories."""
        self.places: set[Place] = set()
        """Where those reach it."""

    def through(self, step: Any, origins: Origins) -> Origins:
        """Notes the encoders in `step`, and gives the origins of its outputs as far as known."""
        if step is None or isinstance(step, str):  # "passthrough" or "drop"
            return [] if step == "drop" else origins
        if isinstance(step, Pipeline):
            for _, inner in step.steps:
                origins = self.through(inner, origins)
            return origins
        if len(origins) != (count := getattr(step, "n_features_in_", len(origins))):
            origins = [None] * count
        if (model := boosted_model(step)) is not None:
            self.boosted.append(model)
            for at, column in model.categorical().items():
                if (origin := origins[at]) is not None:
                    self.categorical[origin] = column
                    self.places.add((id(step), at))
                elif column.in_pandas:  # every method of either wrapper ends in its base's predict
                    self.kinds |= {k for k in type(step).__mro__ if k.__name__ in _BOOSTED_BASES}
            return []
        if isinstance(step, ColumnTransformer):
            return self._through_columns(step, origins)
        if isinstance(step, SimpleImputer) and hasattr(step, "statistics_"):
            kept = step.keep_empty_features | ~pd.isna(step.statistics_)
            passed = [origin for origin, is_kept in zip(origins, kept, strict=True) if is_kept]
            return passed + [None] * (len(step.get_feature_names_out()) - len(passed))
        if isinstance(step, FunctionTransformer) and step.func is None:
            return origins
        if isinstance(getattr(step, "categories_", None), list):
            self._note(step, origins)
            return []
        for inner in _inner_steps(step):
            self.through(inner, origins)
        return []

    def _through_columns(self, step: ColumnTransformer, origins: Origins) -> Origins:
        outputs: Origins = []
        for name, inner, _ in getattr(step, "transformers_", ()):
            given = [origins[at] for at in step._transformer_to_input_indices[name]]
            place = step.output_indices_[name]
            if width := place.stop - place.start:
                passed = self.through(inner, given)
                outputs += passed if len(passed) == width else [None] * width
        return outputs

    def _note(self, encoder: Any, origins: Origins) -> None:
        self.kinds.add(type(encoder))
        for at, (origin, values) in enumerate(zip(origins, encoder.categories_, strict=False)):
            if origin is not None:
                known = tuple(pd.Index(values, dtype=values.dtype).tolist())
                self.found[id(encoder), at] = bench.Encoding(column=origin, categories=known)


def _inner_steps(step: Any) -> list[Any]:
    if isinstance(step, FeatureUnion):
        return [inner for _, inner in step.transformer_list]
    if hasattr(step, "_preprocessor"):  # histogram boosting encodes its categories itself
        return [step._preprocessor]
    if hasattr(step, "estimators_features_"):  # bagging gives each its own choice of columns
        return []
    attributes = getattr(step, "__dict__", {})
    held: Any = next((attributes[name] for name in _WRAPPED if name in attributes), [])
    return list(held) if isinstance(held, list) else [held]
