"""A column of categories: which values it may take, in which order, and in which type."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ...errors import BenchError, suggest
from ...knowledge.label_lookup import folded
from ..unsupported import TEXT, is_text_name
from .column import Column, Read, plain
from .feature import Feature

MAX_CATEGORIES = 1000
_WORDS_OF_A_SENTENCE = 3


def read_category(column: Column, as_listed: bool) -> Read:
    """Reads a categorical column. Unstated categories come from the data and the encoders."""
    name, entry, encoded = column.name, column.entry, column.encoded
    if entry.bounds or entry.may in ("rise", "fall"):
        raise BenchError(
            f"{name} is a category, which has no order and so no bounds, rise or fall. Let it "
            "change or stay, or number its values and make it an integer."
        )
    which, distinct = column.cells.factorize()
    seen = [*distinct, *column.cells[which < 0].head(1)]  # so that -1 is the missing value
    _refuse_other_type(column, seen, which)
    _refuse_sentences(column, list(distinct))
    is_categorical = isinstance(column.cells.dtype, pd.CategoricalDtype)
    declared = list(column.cells.cat.categories) if is_categorical else []
    listed = declared if entry.categories is None else list(entry.categories)
    as_text = any(isinstance(plain(one), str) for one in (*listed, *seen, *encoded))

    def key(value: Any) -> Any:
        return str(plain(value)) if as_text and plain(value) is not None else plain(value)

    known = set(map(key, listed)) | ({None} & set(map(key, seen)))
    if entry.categories is None:
        known |= set(map(key, seen))
        if entry.may == "change":
            known |= set(map(key, encoded)) - (set() if column.models.only else {None})
    in_order = tuple(dict.fromkeys([*map(key, listed), *in_sorted_order(known)]))
    categories = in_order if as_listed else in_sorted_order(known)
    if len(categories) > MAX_CATEGORIES:
        raise BenchError(
            f"{name} has {len(categories):,} categories, over the limit of {MAX_CATEGORIES:,}. "
            f'If it is no feature, write ignore = ["{name}"] in the features file.'
        )
    place = {category: at for at, category in enumerate(categories)}
    codes = np.array([place.get(key(cell), -1) for cell in seen])[which]
    if (codes < 0).any():
        cell = key(seen[which[codes.argmin()]])
        advice = suggest(str(cell), map(str, categories))
        raise BenchError(f"{column.where(codes < 0)}: '{cell}' is no category of {name}. {advice}")
    if entry.categories is None:
        _refuse_respelt(column, categories, codes, set(map(key, encoded)))
    own = {key(value): value for value in (*listed, *encoded, *declared, *seen)}
    if as_text and any(encoding.direct for encoding in column.encodings):
        own |= {key(value): key(value) for value in encoded if isinstance(value, str)}
        own |= {k: k for k, value in own.items() if not isinstance(plain(value), str | None)}
    return Read(
        feature=Feature(name, "category", (0.0, len(categories) - 1.0), entry.may, categories),
        exact=codes.astype(np.float64),
        own=in_own_type([own[category] for category in categories], column.cells),
        listed=in_order,
    )


def in_sorted_order(categories: Iterable[Any]) -> tuple[Any, ...]:
    """A missing value comes last, as in scikit-learn."""
    return tuple(sorted(categories, key=lambda one: (one is None, one)))


def in_own_type(values: list[Any], cells: pd.Series) -> pd.Series:
    own = pd.Series(values, dtype=object)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        added = [value for value in own.dropna() if value not in cells.cat.categories]
        return own.astype(cells.cat.add_categories(added).dtype)
    if isinstance(cells.dtype, np.dtype):
        return own if cells.dtype.kind == "O" else own.infer_objects()
    is_text = any(isinstance(value, str) for value in values)
    return own.astype(cells.dtype) if is_text == pd.api.types.is_string_dtype(cells) else own


def _refuse_sentences(column: Column, distinct: list[Any]) -> None:
    """An attacker who could only swap whole texts would say nothing of one who edits them."""
    name, entry = column.name, column.entry
    if entry.kind or entry.categories is not None or entry.may != "change" or column.encoded:
        return
    if isinstance(column.cells.dtype, pd.CategoricalDtype) or not distinct:
        return
    words = np.median([len(str(cell).split()) for cell in distinct])
    seldom_repeated = 2 * len(distinct) > len(column.cells)
    if words >= _WORDS_OF_A_SENTENCE and (seldom_repeated or is_text_name(name)):
        raise BenchError(
            f"{name} holds free text, such as {str(distinct[0])[:40]!r}. {TEXT} To attack the "
            'other features, give it may = "stay", or ignore it. If it has a fixed set of values, '
            'give it kind = "category".'
        )


def _refuse_other_type(column: Column, seen: list[Any], which: np.ndarray) -> None:
    """Refuses 1 where an encoder knows '01': it might silently treat it as an unknown category."""
    for encoding in column.encodings:
        known = [plain(one) for one in encoding.categories if plain(one) is not None]
        if not (encoding.direct and known):
            continue
        has_text, names = isinstance(known[0], str), set(map(str, known))
        for at, cell in enumerate(map(plain, seen)):
            if (
                cell is None
                or isinstance(cell, str) == has_text
                or (has_text and str(cell) in names)
            ):
                continue
            raise BenchError(
                f"{column.where(which == at)}: {column.name} is {cell!r}, but the model's encoder "
                f"knows {'text' if has_text else 'numbers'} such as {known[0]!r}. Give the column "
                "the type that the model was fitted on."
            )


def _refuse_respelt(column: Column, categories: tuple, codes: np.ndarray, encoded: set) -> None:
    first: dict[str, int] = {}
    for at, category in enumerate(categories):
        other = at if category is None else first.setdefault(folded(str(category)), at)
        if other != at and not {category, categories[other]} <= encoded:
            used = [place for place in (at, other) if (codes == place).any()] or [codes[0]]
            rarer = min(used, key=lambda place: (codes == place).sum())
            raise BenchError(
                f"{column.where(codes == rarer)}: {column.name} has both '{categories[other]}' and "
                f"'{category}'. Spell them alike or, if they differ, list the feature's categories."
            )
