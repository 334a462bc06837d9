"""Unwraps pipelines, searches, thresholds, calibration and one-vs-rest to their classifiers."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsRestClassifier, _ConstantPredictor
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline
from torch import Tensor, nn

from ..boosted.boosters import boosted_model
from ..boosted.margins import margins_of
from ..boosted.model import Boosted
from .black_box import FLOOR, Queried, best_method
from .inputs import Inputs
from .linear_steps import is_surely_linear
from .link_functions import FromLogits, Isotonic, Normalisation, Rescaling, Temperature
from .missing_values import Marking, marked_affine
from .preprocessing import Preprocessing
from .stock_code import held_classifier, is_stock
from .torch_scores import Response, as_log_odds, averaged, constant, highest, joined, thresholded
from .translation import has_translation, is_float32, probability_link, translate
from .tree_checks import checked_classifier, probability_of_lead
from .trees import trees_of

_DECISION, _PROBABILITY = "decision_function", "predict_proba"
_THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
ONLY_LINEAR = "only scikit-learn's linear models and MLPs can be bounded, behind its linear steps"

Steps = tuple[Any, ...]
"""The transformers that come before a classifier."""


class Unwrapper:
    """Reads each subclass as its scikit-learn base, and lists those that may answer otherwise."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.custom: list[str] = []
        """The names of the estimators that answer with code of their own."""
        self.is_estimated = False
        """Whether a probability is only known to rise with its raw score."""
        self.has_other_rule = False
        """Whether a boosted model may change its answer elsewhere than where its margins tie."""
        self.notes: list[str] = []
        self._has_float32 = False
        self._probed: dict[tuple[int, ...], Preprocessing] = {}

    def rule(self, estimator: Any, steps: Steps = (), multilabel: bool = False) -> Response:
        """The scores that decide its `predict`."""
        estimator, steps = self._unwrapped(estimator, steps)
        if isinstance(estimator, _THRESHOLDS):
            return self._threshold_rule(estimator, steps)
        if isinstance(estimator, CalibratedClassifierCV):
            response = self._calibrated(estimator, steps)
            if len(estimator.classes_) == 2:
                return thresholded(response, lambda p: p > 1 - p)
            return self._highest(response, estimator)
        if _is_one_vs_rest(estimator):
            return self._one_vs_rest_rule(estimator, steps, multilabel)
        if isinstance(estimator, MultiOutputClassifier) and _all_binary(estimator.estimators_):
            return joined([self.rule(part, steps) for part in estimator.estimators_])
        return self._leaf(estimator, steps, "predict", multilabel)

    def _unwrapped(self, estimator: Any, steps: Steps = ()) -> tuple[Any, Steps]:
        """Without the wrappers that pass every method on."""
        self._note_custom(estimator)
        if isinstance(estimator, FrozenEstimator):
            return self._unwrapped(estimator.estimator, steps)
        if isinstance(estimator, BaseSearchCV) and hasattr(estimator, "best_estimator_"):
            return self._unwrapped(estimator.best_estimator_, steps)
        if isinstance(estimator, RFE):  # it is also the step that drops columns
            return self._unwrapped(estimator.estimator_, (*steps, estimator))
        if (held := held_classifier(estimator)) is not None:
            return self._unwrapped(held, steps)
        if not isinstance(estimator, Pipeline):
            return estimator, steps
        *before, final = (step for _, step in estimator.steps if step not in (None, "passthrough"))
        if not is_stock(estimator):  # imbalanced-learn's samplers act only in training
            before = [step for step in before if not hasattr(step, "fit_resample")]
        return self._unwrapped(final, (*steps, *before))

    def _note_custom(self, estimator: Any) -> None:
        if not is_stock(estimator):
            self.custom.append(type(estimator).__name__)

    def _response(self, estimator: Any, steps: Steps, method: str) -> Response:
        estimator, steps = self._unwrapped(estimator, steps)
        if isinstance(estimator, _ConstantPredictor):
            return constant(self.inputs.width, float(estimator.y_[0]))
        if isinstance(estimator, _THRESHOLDS):  # only its `predict` knows the threshold
            return self._response(thresholded_estimator(estimator), steps, method)
        if isinstance(estimator, CalibratedClassifierCV):
            return self._calibrated(estimator, steps)
        if _is_one_vs_rest(estimator):
            return self._one_vs_rest(estimator, steps, method)
        return self._leaf(estimator, steps, method)

    def _leaf(self, leaf: Any, steps: Steps, method: str, multilabel: bool = False) -> Response:
        # Probing is slow, and the members of a wrapper often share their steps.
        key = tuple(map(id, steps))
        before = self._probed.setdefault(key, Preprocessing(self.inputs, list(steps)))
        model = boosted_model(leaf)
        if model is not None and (method != _PROBABILITY or model.link is not None):
            return self._boosted(model, before, method, multilabel)
        if has_translation(leaf, method) and (affine := marked_affine(before)) is not None:
            link = probability_link(leaf) if method == _PROBABILITY else ()
            self.is_estimated |= link is None
            self._has_float32 |= is_float32(leaf)
            doubt = "" if is_surely_linear(before) else ONLY_LINEAR
            raw = translate(leaf, affine, method, self.inputs.far_origin)
            if len(self.inputs.lacking):
                raw = nn.Sequential(Marking(self.inputs), raw)
            return Response(raw, (nn.Sigmoid(),) if link is None else link, None, doubt)
        asked = best_method(leaf, before, multilabel) if method == "predict" else method
        if model is not None:  # its probabilities still rise with its margins
            trees, tree_link = self._boosted(model, before, method, multilabel).trees, None
        elif (own := trees_of(leaf, before, multilabel)) is not None:
            trees = (checked_classifier(own, leaf, before, multilabel),)
            tree_link = probability_of_lead(leaf) if method == _PROBABILITY else ()
        else:
            trees, tree_link = None, None
        link = (FromLogits(FLOOR),) if method == _PROBABILITY else ()
        return Response(Queried(leaf, before, asked, multilabel), link, trees, tree_link=tree_link)

    def _boosted(
        self, model: Boosted, before: Preprocessing, method: str, multilabel: bool
    ) -> Response:
        """Margins lead the search, since a boosted model's probabilities are soon 0 or 1."""
        response, obstacle = margins_of(model, before, multilabel)
        self.has_other_rule |= model.link is None
        if obstacle:
            self.notes.append(f"The {model.name} model cannot be opened: {obstacle}.")
        if not np.isnan(model.missing):
            self.notes.append(
                f"{model.name} takes {model.missing:g} as missing, but to attacks it is a number "
                "like any other. Write NaN in the data for a value that is to stay missing."
            )
        return response if method == _PROBABILITY else replace(response, link=(), tree_link=())

    def _threshold_rule(self, estimator: Any, steps: Steps) -> Response:
        inner, method = thresholded_estimator(estimator), estimator.response_method
        if method == "auto":
            method = _PROBABILITY if hasattr(inner, _PROBABILITY) else _DECISION
        if isinstance(estimator, TunedThresholdClassifierCV):
            limit, positive = estimator.best_threshold_, estimator._curve_scorer._get_pos_label()
        else:
            limit, positive = estimator.threshold, estimator.pos_label
        if limit == "auto":
            limit = 0.5 if method == _PROBABILITY else 0.0

        def is_second_class(value: Tensor) -> Tensor:
            if positive is None or positive == estimator.classes_[1]:
                return value >= float(limit)
            return (1 - value if method == _PROBABILITY else -value) < float(limit)

        return thresholded(self._response(inner, steps, method), is_second_class)

    def _calibrated(self, estimator: Any, steps: Steps) -> Response:
        columns = 1 if len(estimator.classes_) == 2 else len(estimator.classes_)
        members = []
        for member in estimator.calibrated_classifiers_:
            for part in (member, *member.calibrators):
                self._note_custom(part)
            method = _first_method(member.estimator)
            response, link = self._response(member.estimator, steps, method), _link(member, method)
            # A fold may have lacked a class, and an SVM may give a value for each pair of classes.
            if link is None or response.raw(self.inputs.random(1)).shape[1] != columns:
                return self._leaf(estimator, steps, _PROBABILITY)
            members.append(response.followed_by(link))
        return members[0] if len(members) == 1 else averaged(members, columns)

    def _one_vs_rest(self, estimator: Any, steps: Steps, method: str) -> Response:
        parts = [self._response(part, steps, method) for part in estimator.estimators_]
        if len(parts) == 1:
            return parts[0]
        if method == _DECISION:
            return joined(parts)
        odds = joined([as_log_odds(part) for part in parts])
        return replace(odds, link=(nn.Sigmoid(), Normalisation()))

    def _one_vs_rest_rule(self, estimator: Any, steps: Steps, multilabel: bool) -> Response:
        parts = estimator.estimators_
        methods = [_first_method(part) for part in parts]
        is_multiclass = not multilabel and len(parts) > 1
        if is_multiclass and len(set(methods)) == 1:
            return self._highest(self._one_vs_rest(estimator, steps, methods[0]), estimator)
        responses = [self._response(part, steps, _first_method(part)) for part in parts]
        if is_multiclass:  # a search may choose another kind of classifier for each class
            values = [replace(one, raw=nn.Sequential(one.raw, *one.link)) for one in responses]
            return replace(joined(values), doubt="it compares scores with probabilities")
        # scikit-learn takes the limit of every label from the first.
        limit = 0.0 if methods[0] == _DECISION and is_classifier(parts[0]) else 0.5
        rules = [thresholded(response, lambda value: value > limit) for response in responses]
        return joined(rules) if multilabel else rules[0]

    def _highest(self, response: Response, estimator: Any) -> Response:
        rule = highest(response, len(estimator.classes_))
        if self._has_float32 and any(isinstance(link, nn.Sigmoid) for link in response.link):
            return replace(rule, doubt="it compares sigmoids in float32, where they round to ties")
        return rule


def thresholded_estimator(estimator: Any) -> Any:
    """A fixed threshold around a fitted estimator needs no fitting of its own."""
    return getattr(estimator, "estimator_", estimator.estimator)


def _first_method(estimator: Any) -> str:
    """The one that calibration and one-vs-rest read."""
    return _DECISION if hasattr(estimator, _DECISION) else _PROBABILITY


def _link(member: Any, method: str) -> tuple[nn.Module, ...] | None:
    """What a calibrated member does to that method's values. None for an unknown calibration."""
    calibrators = member.calibrators
    last = () if len(calibrators) == 1 else (Normalisation(),)
    if member.method == "temperature":
        return (Temperature(float(calibrators[0].beta_), method == _PROBABILITY),)
    if member.method == "sigmoid":
        slopes, offsets = [-one.a_ for one in calibrators], [-one.b_ for one in calibrators]
        return Rescaling(slopes, offsets), nn.Sigmoid(), *last
    return (Isotonic(calibrators), *last) if member.method == "isotonic" else None


def _is_one_vs_rest(estimator: Any) -> bool:
    if not isinstance(estimator, OneVsRestClassifier):
        return False
    return _all_binary([p for p in estimator.estimators_ if not isinstance(p, _ConstantPredictor)])


def _all_binary(parts: list[Any]) -> bool:
    return all(len(getattr(part, "classes_", ())) == 2 for part in parts)
