"""Runs an estimator on samples, and records what each of its encoders receives."""

import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partialmethod
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn import preprocessing
from sklearn.feature_extraction import DictVectorizer

import bench

from ..boosted.boosters import boosted_model
from ..own_decision import class_name

_OF_ONE_COLUMN = (preprocessing.LabelEncoder, preprocessing.LabelBinarizer)
_STOCK = (
    *(preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder),
    *(DictVectorizer, *_OF_ONE_COLUMN),
)

Place = tuple[int, Hashable]
"""An encoder's id, and one of its columns."""


def observe(
    estimator: Any,
    names: tuple[str, ...],
    traced: Collection[Place],
    kinds: Collection[type],
    rows: pd.DataFrame,
) -> bench.Observation:
    """Leaves out the `traced` columns. `kinds` may add other libraries' encoders."""
    for given in _forms(names, rows):
        categories: dict[Hashable, tuple[Any, ...]] = {}
        received: dict[Hashable, list[Any]] = {}
        answers = scores = None
        # Rows are tried that it may not take. If it fails on those of the run, loading says so.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            try:
                with _watching(kinds) as calls:
                    answers = _named(np.asarray(estimator.predict(given.copy())))
            finally:
                for place, known, values in calls:
                    if place not in traced:
                        categories[place] = tuple(known)
                        received.setdefault(place, []).extend(values)
            scores = finest_scores(estimator, given)
        if answers is not None or received:
            break
    return bench.Observation(
        answers=answers, scores=scores, categories=categories, received=received
    )


def finest_scores(estimator: Any, given: Any) -> np.ndarray:
    """The finest scores among the methods that work. A subclass may have changed only `predict`."""
    for method in ("decision_function", "predict_proba"):
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            return np.asarray(getattr(estimator, method)(given.copy()), np.float64)
    return np.zeros(0)


def _named(answers: np.ndarray) -> np.ndarray:
    return np.array([class_name(one) for one in answers]) if answers.ndim == 1 else answers


def _forms(names: tuple[str, ...], rows: pd.DataFrame) -> list[Any]:
    if not names:
        return [rows.to_numpy(), rows]
    values = {title: list(rows[title].dropna().unique()) for title in rows}
    return [bench.Schema(columns=names).among(values).frame(rows)]


@contextmanager
def _watching(kinds: Collection[type]) -> Iterator[list[tuple[Place, Any, Any]]]:
    """Patches the encoders' classes, since an instance may be in a closure or a global."""
    calls: list[tuple[Place, Any, Any]] = []

    def transform(encoder: Any, own: Callable[..., Any], *args: Any, **named: Any) -> Any:
        given = args[0] if args else named.pop(next(iter(named)))
        given = list(given) if isinstance(given, Iterator) else given
        for at, known, values in _columns(encoder, given):
            calls.append(((id(encoder), at), known, values))
        return own(encoder, given, *args[1:], **named)

    watched: list[Any] = [*_STOCK, *(kind for kind in kinds if not issubclass(kind, _STOCK))]
    with ExitStack() as stack:
        stack.enter_context(parallel_config("sequential"))  # other processes are not watched
        for kind in watched:
            name = "transform" if hasattr(kind, "transform") else "predict"  # of a boosted model
            method = partialmethod(transform, getattr(kind, name))
            stack.enter_context(patch.object(kind, name, method))
        yield calls


def _columns(encoder: Any, given: Any) -> Iterator[tuple[Hashable, list[Any], list[Any]]]:
    """Each one's name or place, its categories, and its values in `given`."""
    if isinstance(encoder, DictVectorizer):
        records = [given] if isinstance(given, Mapping) else list(given)
        for key in dict.fromkeys(key for record in records for key in record):
            start = f"{key}{encoder.separator}"
            names = [one for one in map(str, encoder.feature_names_) if one.startswith(start)]
            if names:
                values = [record.get(key) for record in records]
                yield key, [name.removeprefix(start) for name in names], values
    elif isinstance(encoder, _OF_ONE_COLUMN):
        yield 0, encoder.classes_.tolist(), np.asarray(given, object).ravel().tolist()
    elif not hasattr(encoder, "transform"):
        model = boosted_model(encoder) if isinstance(given, pd.DataFrame) else None
        for at, column in model.categorical().items() if model else ():
            if column.in_pandas and column.values is not None:
                yield at, column.values.tolist(), given.iloc[:, at].tolist()
    else:
        columns = np.asarray(given, object).reshape(len(given), -1).T
        for at, (known, cells) in enumerate(zip(encoder.categories_, columns, strict=False)):
            yield at, list(known), cells.tolist()
