"""Whether an estimator answers with its library's code alone. Any other code may do anything."""

import re
from inspect import getattr_static
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ..boosted import boosters

_STOCK_MODULES = ("sklearn.", "xgboost.", "lightgbm.", boosters.__name__)
_ANSWERS = frozenset({"predict", "predict_proba", "decision_function", "transform"})
_BOOKKEEPING = frozenset({"__dict__", "__weakref__"})
"""What Python adds to a class of its own accord."""
_NOT_FOR_ANSWERS = re.compile(
    r"_*(partial_)?fit(_\w+)?|score|set_\w+_request|__(init|repr|sklearn_tags|sklearn_clone)__"
)


def is_stock(estimator: Any) -> bool:
    """False if a subclass, a patch or the instance replaces a method that an answer may use."""
    kind = type(estimator)
    inherited = {name for base in kind.__mro__ if _is_own(base) for name in dir(base)}
    names = {name for name in inherited | _ANSWERS if not _NOT_FOR_ANSWERS.fullmatch(name)}
    added = [vars(base) for base in kind.__mro__[:-1] if not _is_own(base)]
    for members in (getattr(estimator, "__dict__", {}), *added):
        if any(_is_code(members[name]) for name in names & set(members) - _BOOKKEEPING):
            return False
    methods = [getattr_static(kind, name, None) for name in _ANSWERS]
    return bool(inherited) and all(_is_own(method) for method in methods if method is not None)


def held_classifier(wrapper: Any) -> Any:
    """The one fitted classifier in the attributes of a class that inherits no `predict`, or None.

    It is only a candidate to steer the attacks, which is then compared with the wrapper's answers.
    """
    if any(_is_own(base) and "predict" in vars(base) for base in type(wrapper).__mro__):
        return None
    classes = np.array(getattr(wrapper, "classes_", None), dtype=object)
    held = {
        id(value): value
        for value in getattr(wrapper, "__dict__", {}).values()
        if isinstance(value, BaseEstimator) and hasattr(value, "predict")
        if np.array_equal(getattr(value, "classes_", []), classes)
    }
    return held.popitem()[1] if len(held) == 1 and not is_stock(wrapper) else None


def _is_own(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith(_STOCK_MODULES)


def _is_code(member: Any) -> bool:
    return callable(member) or hasattr(member, "__get__")
