"""Gives tabular columns the types and categories that the run's models were fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from ..dataset import Dataset
from ..pipeline_schema import Encoding
from .ambiguous_cells import resolve_ambiguous_cells
from .column import Column, refuse_nested
from .hidden_encoders import HiddenEncoders

Parse = Callable[[Column], pd.Series]


def apply_pipeline_types(
    columns: Sequence[Column], parse: Parse | None, dataset: Dataset
) -> list[Column]:
    """`parse` types cells that are all text. `dataset` has the labels of the first rows."""
    done: dict[tuple[object, ...], pd.Series] = {}

    def typed(column: Column) -> Column:
        if parse is None:
            return column
        key = column.name, len(column.encodings), column.as_written
        if key not in done:
            done[key] = parse(column)
        return replace(column, cells=done[key])

    if columns[0].models.each:
        for column in columns:
            refuse_nested(column.name, column.cells, column.where)
        columns, hidden = _with_hidden(_with_dummies(columns, parse is not None), typed)
        if parse is not None:
            before, columns = columns, resolve_ambiguous_cells(columns, typed, dataset)
            if any(a.as_written != b.as_written for a, b in zip(before, columns, strict=True)):
                columns, hidden = _with_hidden(columns, typed)
        for encoders in hidden:
            encoders.refuse_untied()
    return [typed(column) for column in columns]


def _with_hidden(
    columns: Sequence[Column], typed: Callable[[Column], Column]
) -> tuple[Sequence[Column], list[HiddenEncoders]]:
    """Finds hidden encoders in rounds, since one that fails on a column can hide the next."""
    observers = [schema.observe for schema in columns[0].models.each if schema.observe]
    while True:
        read = [typed(column) for column in columns]
        hidden = [HiddenEncoders(observe, read) for observe in observers]
        if not any(found := [encoders.encodings() for encoders in hidden]):
            return columns, hidden
        columns = [_with(c, [e for its in found for e in its.get(c.name, ())]) for c in columns]


def _with_dummies(columns: Sequence[Column], is_text: bool) -> Sequence[Column]:
    values = {c.name: [*c.cells.dropna().unique(), *(c.entry.categories or ())] for c in columns}
    for schema in columns[0].models.each:
        fitted = schema.among(values)
        columns = [_with(c, _of_dummies(c, fitted.labels(c.name), is_text)) for c in columns]
    return columns


def _of_dummies(column: Column, labels: list[str], is_text: bool) -> list[Encoding]:
    """A column's categories from its `pd.get_dummies` names, as numbers if they look like them."""
    found = pd.Series(labels, dtype=object)
    numbers = pd.to_numeric(found, errors="coerce")
    if is_text:
        are_numbers = numbers.notna().all() and numbers.is_unique
        are_numbers &= not found.str.match(r"0\d").any()
    else:
        are_numbers = pd.api.types.is_numeric_dtype(column.cells)
    categories = tuple(numbers.dropna() if are_numbers else found)
    return [Encoding(column=column.name, categories=categories)] if categories else []


def _with(column: Column, encodings: list[Encoding]) -> Column:
    return replace(column, encodings=[*column.encodings, *encodings])
