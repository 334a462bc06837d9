"""Keeps the float64 digits, NaN and column names of user arrays, for models that take them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..errors import BenchError
from .array_domain import ArrayDomain
from .arrays import ArrayInputs, MissingValueError
from .dataset import Dataset
from .domain import Domain
from .float64_values import Originals, distinct_codes
from .pipeline_schema import Schemas
from .split import Split

_GAPS_NOTE = "Where an input lacks a value, attacks do not fill it in."


def read_for_models(
    read: Callable[[Domain], Dataset],
    domain: Domain,
    ask: Callable[[], Schemas],
    names: Sequence[str] = (),
) -> Dataset:
    """Calls `read` with `domain`. It asks for schemas only if float32 loses something."""
    ask = cache(ask)
    try:
        dataset = read(domain)
    except MissingValueError:
        if not ask().only:
            raise
        dataset = _read_with_gaps(read, domain)
    source = dataset.test.source
    if type(source) is not ArrayInputs:
        return dataset
    is_lossy = not np.can_cast(source.array.dtype, np.float32)
    if not (is_lossy or names) or not ask().each:
        return dataset
    own = ArrayDomain.of(dataset.domain, names=tuple(names))
    if not is_lossy:
        return replace(dataset, domain=own)
    codes, originals = _coded(source, own, apart=ask().only)
    source = copy.copy(source)
    source.array = codes
    test = Split(source, dataset.test.y, dataset.test.index)
    return replace(dataset, test=test, domain=replace(own, originals=originals))


def _read_with_gaps(read: Callable[[Domain], Dataset], domain: Domain) -> Dataset:
    with_gaps = ArrayDomain.of(domain, has_gaps=True)
    dataset = read(with_gaps)
    splits = [split for split in (dataset.test, dataset.val, dataset.train) if split]
    lowest = torch.stack([split.inputs().flatten(1).amin(0) for split in splits]).amin(0)
    lacking = tuple((lowest < with_gaps.floor).nonzero()[:, 0].tolist())
    notes = (*dataset.notes, _GAPS_NOTE)
    return replace(dataset, domain=replace(with_gaps, lacking=lacking), notes=notes)


def _coded(source: ArrayInputs, domain: ArrayDomain, apart: bool) -> tuple[np.ndarray, Originals]:
    x = source.read(torch.arange(len(source)))
    codes = domain.filled(x).flatten(1).numpy()
    exact = np.asarray(source.array, np.float64).reshape(codes.shape)
    # What was clipped to the bounds has no other value to keep.
    exact = np.where((exact.astype(np.float32) == codes) | np.isnan(exact), exact, codes)
    blank = torch.zeros_like(x[:1])
    low, high = ((blank + end).flatten().tolist() for end in domain.limits(blank))
    for at in range(codes.shape[1] if apart else 0):
        codes[:, at] = distinct_codes(exact[:, at], low[at], high[at])
    return codes.reshape(x.shape), Originals.of(codes, exact)


def column_names(x: Any) -> tuple[str, ...]:
    """Those of a data frame, unless its columns are only numbered."""
    if not isinstance(x, pd.DataFrame) or not any(isinstance(name, str) for name in x.columns):
        return ()
    return tuple(map(str, x.columns))


def in_columns(frame: Any, names: tuple[str, ...], name: str) -> Any:
    """A data frame with its columns in the order of `names`, which are those of x."""
    own = column_names(frame)
    if not (own and names) or own == names:
        return frame
    if lacking := [column for column in names if column not in own]:
        raise BenchError(f"{name} has no column '{lacking[0]}'. Give it the columns of x.")
    if repeated := [c for c in names if names.count(c) > 1 or own.count(c) > 1]:
        raise BenchError(f"The table has the column '{repeated[0]}' twice. Rename or remove one.")
    return frame.iloc[:, [own.index(column) for column in names]]
