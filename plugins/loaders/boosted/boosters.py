"""Gives a bare booster the methods of a scikit-learn classifier, and tells the libraries apart."""

import sys
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from .model import Boosted


class BoosterClassifier(ClassifierMixin, BaseEstimator):
    """It answers with the likeliest class, or with the labels that are likelier than not."""

    def fit(self, *_: Any) -> None:
        raise NotImplementedError("It is fitted. scikit-learn only asks that this method exists.")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model"}

    @cached_property
    def model(self) -> Any:
        return boosted_model(self)

    @property
    def n_features_in_(self) -> int:
        return self.model.width

    @property
    def feature_names_in_(self) -> list[str]:
        return self.model.names

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(2 if self._is_multilabel else max(2, self.model.outputs))

    def decision_function(self, given: Any) -> np.ndarray:
        margins = self.model.margins(given)
        return margins[:, 0] if self.model.outputs == 1 else margins

    def predict(self, given: Any) -> np.ndarray:
        values = self.model.predictions(given)
        if self.model.objective == "multi:softmax":  # it returns the class
            return values.astype(int)
        if values.ndim == 2 and not self._is_multilabel:
            return values.argmax(1)
        return (values > (0 if self.model.objective == "binary:logitraw" else 0.5)).astype(int)

    @property
    def _is_multilabel(self) -> bool:
        return self.model.objective.startswith("binary:") and self.model.outputs > 1


class XGBoostBooster(BoosterClassifier):
    def __init__(self, booster: Any, missing: float | None, best_iteration: int | None) -> None:
        self.booster, self.missing, self.best_iteration = booster, missing, best_iteration

    def get_booster(self) -> Any:
        return self.booster


class LightGBMBooster(BoosterClassifier):
    def __init__(self, booster: Any) -> None:
        self.booster = booster

    @property
    def booster_(self) -> Any:
        return self.booster


def boosted_model(estimator: Any) -> Boosted | None:
    """None unless it is a fitted classifier of either library."""
    if _is_fitted(estimator, XGBoostBooster, "xgboost", "XGBClassifier"):
        from .xgboost_model import XGBoostModel

        return XGBoostModel(estimator)
    if _is_fitted(estimator, LightGBMBooster, "lightgbm", "LGBMClassifier"):
        from .lightgbm_model import LightGBMModel

        return LightGBMModel(estimator)
    return None


def _is_fitted(estimator: Any, bare: type, library: str, wrapper: str) -> bool:
    # No model of a library can exist before that is imported.
    kinds: Any = (bare, getattr(sys.modules.get(library), wrapper, bare))
    return isinstance(estimator, kinds) and estimator.__sklearn_is_fitted__()
