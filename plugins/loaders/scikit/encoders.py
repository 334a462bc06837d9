"""Finds a pipeline's encoders of categories, and the column of the user's that each one reads."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

import bench

_WRAPPED = ("best_estimator_", "calibrated_classifiers_", "estimators_", "estimator_", "estimator")
"""Where an estimator keeps the fitted ones that get its inputs. The first that it has counts."""


class _Origin(NamedTuple):
    column: str | int
    direct: bool = True


Origins = list[_Origin | None]
"""For each of a step's inputs. None for one that is no column of the user's."""


def schema_of(estimator: Any) -> bench.Schema:
    fitted = estimator
    while not hasattr(fitted, "n_features_in_") and (inner := _inner_steps(fitted)):
        fitted = inner[0]  # a wrapper round a fitted model need not be fitted itself
    names = tuple(map(str, getattr(fitted, "feature_names_in_", ())))
    columns = names or range(getattr(fitted, "n_features_in_", 0))
    walk = _Walk()
    walk.through(estimator, [_Origin(column) for column in columns])
    return bench.Schema(columns=names, encodings=tuple(walk.found))


class _Walk:
    def __init__(self) -> None:
        self.found: list[bench.Encoding] = []

    def through(self, step: Any, origins: Origins) -> Origins:
        """Notes the encoders in `step`, and gives the origins of its outputs as far as known."""
        if step is None or isinstance(step, str):  # "passthrough" or "drop"
            return [] if step == "drop" else origins
        if isinstance(step, Pipeline):
            for _, inner in step.steps:
                origins = self.through(inner, origins)
            return origins
        origins = self._checked(step, origins)
        if isinstance(step, ColumnTransformer):
            return self._through_columns(step, origins)
        if isinstance(step, SimpleImputer) and hasattr(step, "statistics_"):
            kept = step.keep_empty_features | ~pd.isna(step.statistics_)
            passed = [origin for origin, is_kept in zip(origins, kept, strict=True) if is_kept]
            return passed + [None] * (len(step.get_feature_names_out()) - len(passed))
        if isinstance(step, FunctionTransformer) and step.func is None:
            return origins
        if isinstance(getattr(step, "categories_", None), list):
            self._note(step.categories_, origins)
            return []
        for inner in _inner_steps(step):
            self.through(inner, origins)
        return [origin and origin._replace(direct=False) for origin in origins]

    def _checked(self, step: Any, origins: Origins) -> Origins:
        """An unknown step before this one may have dropped, added or moved columns."""
        count = getattr(step, "n_features_in_", len(origins))
        if len(origins) == count and all(origin is None or origin.direct for origin in origins):
            return origins
        if hasattr(step, "feature_names_in_"):
            names = [str(name).rpartition("__")[2] for name in step.feature_names_in_]
            return [_Origin(name, direct=False) for name in names]
        return origins if len(origins) == count else [None] * count

    def _through_columns(self, step: ColumnTransformer, origins: Origins) -> Origins:
        outputs: Origins = []
        for name, inner, _ in getattr(step, "transformers_", ()):
            given = [origins[at] for at in step._transformer_to_input_indices[name]]
            place = step.output_indices_[name]
            if width := place.stop - place.start:
                passed = self.through(inner, given)
                outputs += passed if len(passed) == width else [None] * width
        return outputs

    def _note(self, categories: list[np.ndarray], origins: Origins) -> None:
        for origin, values in zip(origins, categories, strict=False):
            known = tuple(pd.Index(values, dtype=values.dtype).tolist())
            # Behind an unknown step, numbers may be bins or codes that only look like the user's.
            if origin and (origin.direct or any(isinstance(one, str) for one in known)):
                self.found.append(
                    bench.Encoding(column=origin.column, categories=known, direct=origin.direct)
                )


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
