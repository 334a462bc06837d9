"""A hash of a fitted estimator. A pickle's bytes would differ from one process to the next."""

import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Timings, and a neighbour index that counts its queries. None decides an answer.
_UNSTABLE = frozenset({"cv_results_", "refit_time_", "_tree"})


def fitted_digest(estimator: Any) -> str:
    hashed = hashlib.sha256()
    for part in _parts(estimator, ()):
        hashed.update(part + b"\0")
    return hashed.hexdigest()[:20]


def _parts(value: Any, parents: tuple[int, ...]) -> Iterator[bytes]:
    if isinstance(value, str | bytes | int | float | np.generic | None):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject and not value.dtype.names:
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif id(value) not in parents:
        yield type(value).__name__.encode()
        for inner in _contents(value):
            yield from _parts(inner, (*parents, id(value)))


def _contents(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):  # field by field, since the padding holds anything
        names = value.dtype.names
        return [value[name] for name in names] if names else value.ravel().tolist()
    if isinstance(value, dict):
        stable = (item for item in value.items() if item[0] not in _UNSTABLE)
        return sorted(stable, key=lambda item: repr(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, list | tuple | Iterator):
        return list(value)
    if isinstance(value, type | ModuleType):
        return [value.__name__]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, cells]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    try:
        state = value.__reduce_ex__(4)
    except TypeError:  # such as a compiled function
        return [getattr(value, "__name__", "")]
    return [state]
