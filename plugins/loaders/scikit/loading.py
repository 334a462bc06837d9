"""Loads a fitted estimator, with its torch translation or its trees if attacks can use them."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

import bench

from ..boosted.boosters import boosted_model
from ..own_decision import class_name
from .black_box import chosen
from .encoders import trace
from .hashing import fitted_digest
from .inputs import Inputs
from .meta_estimators import thresholded_estimator
from .search_scores import with_search_scores

_NAMED = 10


def load(setup: bench.LoaderSetup) -> bench.Loaded:
    estimator = _on_one_thread(setup.source)
    parts = _steps(estimator)
    fitted = estimator
    if isinstance(estimator, FixedThresholdClassifier):
        fitted = thresholded_estimator(estimator)
    _require_fitted_classifier(fitted, parts[-1])
    _require_categories(estimator, setup.dataset.domain)
    inputs = Inputs(setup.dataset.domain, setup.input_shape, fitted)
    notes = _notes_on_codes(inputs, setup.dataset.domain)
    inputs.require_unread(estimator)
    multilabel = _is_multilabel(estimator, inputs.call(estimator.predict, inputs.random(2)))
    inputs.require_same_answers(estimator.predict, setup.dataset.test.source)
    judged, trees, on_search = with_search_scores(estimator, inputs, multilabel)
    notes += on_search
    if trees is not None:
        notes.append("Trees have no gradient, so thorough attacks search their split thresholds.")
    elif judged.translation is None:
        what = " → ".join(type(step).__name__ for step in parts)
        notes.append(f"There is no gradient or tree search for {what}, so queries attack it.")
    if inputs.unchecked_names:
        listed = ", ".join(inputs.names[:_NAMED])
        if len(inputs.names) > _NAMED:
            listed += ", …"
        notes.append(f"Its inputs are taken to be in this order: {listed}.")
    by_name = inputs.table is not None and inputs.names
    versions = [model.version for model in trace(estimator).boosted]
    loaded = bench.Loaded(
        name=type(parts[-1]).__name__,
        judged=judged,
        searched=None if judged.no_certificate else judged.translation,
        trees=trees,
        classes=() if multilabel else tuple(map(class_name, estimator.classes_)),
        signature=bench.Signature(
            exclusive=not multilabel, columns=tuple(inputs.names) if by_name else None
        ),
        scores_in=partial(_scores_in, estimator, fitted, multilabel),
        digest=fitted_digest([sklearn.__version__, estimator, *versions]),
        notes=tuple(notes),
    )
    return with_binding(loaded)


def with_binding(loaded: bench.Loaded) -> bench.Loaded:
    return replace(loaded, bind=partial(_bound, replace(loaded, bind=None)))


def _on_one_thread(estimator: Any) -> Any:
    """A run has a process on each core. Boosted models would each start a thread on each, too."""
    if not trace(estimator).boosted:
        return estimator
    estimator = copy.deepcopy(estimator)
    for model in trace(estimator).boosted:
        model.use_one_thread()
    return estimator


def _bound(loaded: bench.Loaded, signature: bench.Signature) -> bench.Loaded:
    if loaded.signature.exclusive and not signature.exclusive:
        raise bench.BenchError(
            "The model's predict answers with one class, so it has no threshold for each label. "
            "Leave out --multi-label, and give each sample one class."
        )
    if loaded.trees is not None and signature.exclusive and not loaded.signature.exclusive:
        doubt = "its trees decide each label alone, and --exclusive compares their scores"
        return replace(loaded, trees=replace(loaded.trees, doubt=doubt))
    return loaded


def _scores_in(
    estimator: Any, fitted: Any, multilabel: bool, domain: bench.Domain, x: Tensor
) -> Tensor:
    """[B, labels]: 1 for what `predict` answers, and −1 for the rest."""
    answers = Inputs(domain, tuple(x.shape[1:]), fitted).call(estimator.predict, x)
    return 2.0 * chosen(answers, estimator, multilabel) - 1


def _steps(estimator: Any) -> list[Any]:
    """The transformers and then the classifier, which name the model."""
    if type(estimator) is Pipeline:
        steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        return [inner for step in steps for inner in _steps(step)]
    is_search = type(estimator).__module__.startswith("sklearn.model_selection._search")
    if is_search and hasattr(estimator, "best_estimator_"):
        return _steps(estimator.best_estimator_)
    return [estimator]


def _require_fitted_classifier(estimator: Any, final: Any) -> None:
    name = type(final).__name__
    # The mixin sets no tag if it is listed after BaseEstimator.
    if not (is_classifier(estimator) or isinstance(final, ClassifierMixin)):
        raise bench.BenchError(f"{name} is not a classifier. Give a model that predicts classes.")
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise bench.BenchError(f"The {name} is not fitted. Call its fit first.") from None
    if not hasattr(estimator, "predict"):
        raise bench.BenchError(f"The {name} has no predict. Fit a search with refit=True.")
    if (model := boosted_model(final)) is not None and model.objective == "custom":
        raise bench.BenchError(
            f"With an objective of your own, the predict of {name} returns no classes. Give a "
            "function that returns its probabilities."
        )
    if not hasattr(estimator, "classes_"):
        raise bench.BenchError(f"The {name} has no classes_. List there what its predict answers.")


def _require_categories(estimator: Any, domain: bench.Domain) -> None:
    """Among real numbers, an attack would never land on another of an encoder's codes."""
    if isinstance(domain, bench.TableDomain) or domain.levels:
        return
    for encoding in trace(estimator).found.values():
        raise bench.BenchError(
            f"The model encodes the column {encoding.column!r} as categories, but arrays are "
            "attacked as real numbers. Give the data as a table: a data frame with features={}, "
            "or a CSV file with --features."
        )


def _notes_on_codes(inputs: Inputs, domain: bench.Domain) -> list[str]:
    """On the categories of a boosted model that the data holds as numbers."""
    if inputs.table is not None:
        numbers = [feature for feature in inputs.table.features if not feature.categories]
        real = {feature.name for feature in numbers if feature.kind == "real" and feature.moves}
        coded = [str(name) for name in inputs.categorical if name in real]
        advice = 'Unless they are in order, give them kind = "category".'
    else:
        coded = [str(name) for name in inputs.categorical]
        advice = "To attack them as categories, give the data as a table."
    is_frame = isinstance(domain, bench.ArrayDomain) and domain.names
    for name, column in inputs.categorical.items():
        if is_frame and column.in_pandas and column.values is not None:
            raise bench.BenchError(
                f"The model takes the column {name!r} as categories, but a frame alone is attacked "
                "as real numbers. Give features={} too, or a CSV file with --features."
            )
    if not coded:
        return []
    listed = ", ".join(coded[:_NAMED]) + (", …" if len(coded) > _NAMED else "")
    return [f"These columns are codes of categories, which ε takes as numbers: {listed}. {advice}"]


def _is_multilabel(estimator: Any, predicted: np.ndarray) -> bool:
    columns = estimator.classes_ if isinstance(estimator.classes_, list) else []
    if predicted.ndim == 2 and not all(set(classes) <= {0, 1} for classes in columns):
        raise bench.BenchError(
            "The model predicts several columns of classes. Give one that predicts a class, "
            "or labels of 0 and 1."
        )
    if predicted.ndim == 1 and len(estimator.classes_) < 2:
        raise bench.BenchError("The model was fitted on one class. Fit it on two or more.")
    return predicted.ndim == 2
