"""Finds which column feeds each encoder inside a model's own code, by varying one at a time."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ...errors import BenchError, first_few
from ...knowledge.label_lookup import folded
from ..pipeline_schema import Encoding, Observation
from .categories import MAX_CATEGORIES, in_own_type
from .column import Column, plain

_ROWS = 32
"""Beside one row for each value of each column that could be a category."""
_SHOWN = 3


class HiddenEncoders:
    """The encoders inside one model. A *place* is one input column of one encoder."""

    def __init__(
        self, observe: Callable[[pd.DataFrame], Observation], columns: Sequence[Column]
    ) -> None:
        self._observe = observe
        self._open = [column for column in columns if _could_be_category(column)]
        table = pd.DataFrame({column.name: column.cells for column in columns})
        kept = np.arange(len(table)) < _ROWS
        for column in self._open:
            kept |= ~column.cells.duplicated().to_numpy()
        self._rows = table[kept].reset_index(drop=True)
        self._usual = observe(self._rows) if self._open else Observation()
        self._fed = {column.name: self._places_fed_by(column) for column in self._open}

    def encodings(self) -> dict[str, list[Encoding]]:
        """For the columns in which an encoder's categories can be written, and reach it."""
        found: dict[str, list[Encoding]] = {}
        for column in self._open:
            for place in self._fed[column.name]:
                if encoding := self._tied(column, place):
                    found.setdefault(column.name, []).append(encoding)
        return found

    def refuse_untied(self) -> None:
        """Refuses a column that reaches an encoder in a form that `encodings` could not match."""
        for column in self._open:
            for place in () if column.encodings else self._fed[column.name]:
                if _is_number(column) and column.entry.kind is None:
                    self._refuse_codes(column, place)
                elif unseen := self._unseen(place):
                    listed = first_few([repr(one) for one in unseen], _SHOWN)
                    raise BenchError(
                        f"An encoder in the model gets {column.name} in another form, and knows "
                        f"{listed}, which no row gives it. In the features file, list all "
                        f"that an attacker may choose: {column.name} = {{ categories = [...] }}."
                    )

    def _refuse_codes(self, column: Column, place: Hashable) -> None:
        if not self._takes_fractions(column, place):
            raise BenchError(
                f"An encoder in the model gets {column.name} in another form, and knows no "
                "fraction of it. In the features file, list all that an attacker may choose, as "
                f'in {column.name} = {{ categories = [...] }}, or give it kind = "integer".'
            )

    def _places_fed_by(self, column: Column) -> list[Hashable]:
        if not self._usual.received:
            return []
        usual = {place: _plain(values) for place, values in self._usual.received.items()}
        which, distinct = self._rows[column.name].factorize()
        got = self._received(column, list(distinct[(which + 1) % len(distinct)]))
        fed = [place for place in usual if _plain(got.get(place, ())) != usual[place]]
        # Where all the rows give one value, only a new one can show its source.
        if flat := [place for place in usual if len(set(usual[place])) == 1 and place not in fed]:
            new = plain(distinct.max()) + 1 if _is_number(column) else f"{distinct[0]}?"
            got = self._received(column, [new])
            fed += [place for place in flat if _plain(got.get(place, ())) != usual[place]]
        return fed

    def _tied(self, column: Column, place: Hashable) -> Encoding | None:
        known, cells = self._usual.categories[place], list(column.cells.dropna().unique())
        direct = set(_plain(cells)) <= set(_plain(self._usual.received[place]))
        categories = list(known) if direct else _as_the_column_has_them(known, cells, column)
        if not categories:
            return None
        if set(_plain(self._received(column, categories).get(place, ()))) != set(_plain(known)):
            return None
        if _is_number(column) and self._is_binned(column, place, categories):
            return None
        return Encoding(column=column.name, categories=tuple(categories), direct=direct)

    def _is_binned(self, column: Column, place: Hashable, categories: list[Any]) -> bool:
        """Bins may look like the numbers in them. Unlike rounded codes, they have no end."""
        if not self._takes_fractions(column, place):
            return False
        beyond = pd.Series(categories, dtype=float).max() + 1
        return not self._unseen(place) or self._knows(column, place, [plain(beyond)])

    def _unseen(self, place: Hashable) -> list[Any]:
        seen = set(_plain(self._usual.received[place]))
        return [one for one in _plain(self._usual.categories[place]) if one not in seen]

    def _takes_fractions(self, column: Column, place: Hashable) -> bool:
        """As bins do, and codes do not."""
        cells = self._rows[column.name].astype(float)
        inner = cells[cells < cells.max()]  # a last bin may end at the highest
        return self._knows(column, place, list((inner if len(inner) else cells.dropna()) + 0.25))

    def _knows(self, column: Column, place: Hashable, values: list[Any]) -> bool:
        got = self._received(column, values).get(place)
        known = {*_plain(self._usual.categories[place]), *_plain(self._usual.received[place])}
        return got is not None and set(_plain(got)) <= known

    def _received(self, column: Column, values: list[Any]) -> Mapping[Hashable, list[Any]]:
        """With `values` in the column, repeated to fill it."""
        at = np.arange(max(len(values), len(self._rows)))
        rows = self._rows.iloc[at % len(self._rows)].reset_index(drop=True)
        own = pd.Series(values)
        with suppress(TypeError, ValueError):  # a fraction among pandas' own integers
            own = in_own_type(values, column.cells)
        rows[column.name] = own.iloc[at % len(values)].reset_index(drop=True)
        return self._observe(rows).received


def _could_be_category(column: Column) -> bool:
    """Whether the column may be categorical, with more values for an attacker than are known."""
    entry, cells = column.entry, column.cells.dropna()
    if entry.may != "change" or entry.bounds or entry.categories is not None or column.encodings:
        return False
    if entry.kind not in (None, "category") or not 0 < cells.nunique() <= MAX_CATEGORIES:
        return False
    if entry.kind or not _is_number(column):
        return cells.dtype.kind not in "bmM"
    # Codes need not be whole, but unlike measurements they recur.
    return bool((cells % 1 == 0).all()) or 2 * cells.nunique() <= len(cells)


def _is_number(column: Column) -> bool:
    return column.cells.dtype.kind in "fiu"


def _as_the_column_has_them(known: Sequence[Any], cells: list[Any], column: Column) -> list[Any]:
    """An encoder's categories as the column spells them, if only type or spelling differs."""
    if _is_number(column):
        numbers = pd.to_numeric(pd.Series(known, dtype=object), errors="coerce").tolist()
        return numbers if set(cells) <= set(numbers) else []
    own = {folded(str(plain(cell))): cell for cell in cells}
    names = [folded(str(one)) for one in _plain(known)]
    if own.keys().isdisjoint(names):
        return []
    return [own.get(name, one) for name, one in zip(names, known, strict=True)]


def _plain(values: Iterable[Any]) -> list[Any]:
    return [plain(value) for value in values]
