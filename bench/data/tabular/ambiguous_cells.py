"""Decides by trial whether a model needs ambiguous cells, such as `01` or `NA`, kept as text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ...errors import BenchError
from ..dataset import Dataset
from ..images.label_file import MISSING
from ..pipeline_schema import Observation
from .column import Ambiguity, Column

_MOST_ROWS = 3000
_MOST_CODES = 100

Question = tuple[int, Ambiguity]
"""A column's position, and the kind of ambiguous cell in it."""


def resolve_ambiguous_cells(
    columns: Sequence[Column], parse: Callable[[Column], Column], dataset: Dataset
) -> list[Column]:
    """The columns, each marked with what the models need kept as text. Test samples come first."""
    models = columns[0].models
    asked = {
        (at, ambiguity): rows
        for at, column in enumerate(columns)
        for ambiguity, rows in _ambiguous_cells(column).items()
        if len(rows)
    }
    trial = _Trial(columns, parse, dataset, [row for rows in asked.values() for row in rows])
    if not (trial.observers and (real := [one for one in asked if trial.changed(set(), one)])):
        return list(columns)
    starts = [set(), *({one} for one in real), set(real)]
    kept = next((start for start in starts if _works(trial.observed(start))), None)
    if kept is None:
        # A model of one-hot arrays takes no rows, and a missing value would sort elsewhere.
        unasked = [one for one in real if one[1] == "missing"]
        if unasked and not all(schema.columns for schema in models.each):
            raise trial.refusal(set(), unasked[0])
        return list(columns)
    for question in asked:
        if trial.changed(kept, question):
            kept = trial.better(kept, question)
    return trial.keeping(kept)


def _ambiguous_cells(column: Column) -> dict[Ambiguity, pd.Index]:
    """The samples that show each ambiguity, unless the column's categories are known."""
    if column.encodings or column.entry.categories is not None:
        return {}
    cells = column.cells.drop_duplicates()
    return {
        "zeros": cells.index[cells.str.match(r"0\d")][:_MOST_CODES],
        "missing": cells.index[cells.str.casefold().isin(MISSING - {""})],
    }


class _Trial:
    """Runs the models on the test samples, with a chosen set of ambiguous cells kept as text."""

    def __init__(
        self,
        columns: Sequence[Column],
        parse: Callable[[Column], Column],
        dataset: Dataset,
        shown: list[int],
    ) -> None:
        """The `shown` samples are tried too, since the test samples may have no ambiguous cell."""
        self._columns, self._parse, self._models = columns, parse, columns[0].models
        self.observers = [schema.observe for schema in self._models.each if schema.observe]
        drawn = np.random.default_rng(0).permutation(len(dataset.test))[:_MOST_ROWS]
        self._rows = [*drawn, *shown]
        self._y, self._names = dataset.test.y.numpy()[drawn], dataset.labels.names

    def keeping(self, kept: set[Question]) -> list[Column]:
        return [
            replace(column, as_written=frozenset(ambiguity for its, ambiguity in kept if its == at))
            for at, column in enumerate(self._columns)
        ]

    def changed(self, kept: set[Question], question: Question) -> str | None:
        """The first cell that the other answer to `question` reads in another way."""
        at, _ = question
        one, other = (self._parse(self.keeping(k)[at]).cells for k in (kept, kept ^ {question}))
        differs = (one.astype(str) != other.astype(str)) & (one.notna() | other.notna())
        return None if one.equals(other) else self._columns[at].cells[differs.idxmax()]

    def observed(self, kept: set[Question]) -> list[Observation]:
        table = pd.DataFrame({c.name: self._parse(c).cells for c in self.keeping(kept)})
        rows = table.iloc[self._rows].reset_index(drop=True)
        return [observe(rows) for observe in self.observers]

    def better(self, kept: set[Question], question: Question) -> set[Question]:
        other = kept ^ {question}
        now, then = self.observed(kept), self.observed(other)
        if not _works(then):
            return kept
        pairs = [pair for pair in zip(now, then, strict=True) if not _same(*pair)]
        if not pairs:
            return kept - {question}
        rights = [(self._right(one), self._right(two)) for one, two in pairs]
        if all(self._models.fits_better(before, after) for before, after in rights):
            return kept
        if all(self._models.fits_better(after, before) for before, after in rights):
            return other
        raise self.refusal(kept, question)

    def refusal(self, kept: set[Question], question: Question) -> BenchError:
        column, cell = self._columns[question[0]], self.changed(kept, question)
        start = f"{column.where(column.cells == cell)}: {column.name} is '{cell}', and the model's"
        if question[1] == "zeros":
            return BenchError(
                f"{start} answers depend on whether that is text or a number. In the features "
                'file, give it kind = "category" for text, or else "integer" or "real".'
            )
        return BenchError(
            f"{start} answers depend on whether that is a value or missing. In the features file, "
            f"list its categories: with '{cell}' if that is a value, and else without."
        )

    def _right(self, seen: Observation) -> np.ndarray:
        answers = np.asarray(seen.answers)[: len(self._y)]
        if answers.ndim == 2:
            if answers.shape != self._y.shape:
                return np.zeros(len(answers), bool)
            return ((answers == self._y) | (self._y < 0)).all(1)
        places = self._y.argmax(1)
        if np.isin(answers, self._names).any():
            return answers == np.array(self._names)[places]
        return answers == places.astype(str)  # the model numbers what the data names


def _works(seen: Iterable[Observation]) -> bool:
    return all(one.answers is not None for one in seen)


def _same(one: Observation, other: Observation) -> bool:
    if not np.array_equal(np.asarray(one.answers), np.asarray(other.answers)):
        return False
    return one.scores is None or other.scores is None or np.allclose(one.scores, other.scores)
