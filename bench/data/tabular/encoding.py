"""Builds the domain of tabular data, and a source that one-hot encodes a batch at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...cache.data_hash import digest
from ...errors import BenchError, first_few
from ..arrays import rows_per_chunk
from ..dataset import Dataset
from ..float64_values import Originals, distinct_codes
from ..pipeline_schema import Schemas
from ..split import Split
from .column import Column, Read, Where
from .column_reader import read_column
from .domain import TableDomain
from .features_file import FeatureEntry, FeaturesFile
from .input_order import arranged, other_readings
from .pipeline_types import apply_pipeline_types
from .relation_reader import read_relation
from .to_frame import FrameForm

_NAMED_IN_A_NOTE = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class TabularData:
    frames: Mapping[str, pd.DataFrame]
    """By split. The test rows come first."""
    entries: Mapping[str, FeatureEntry]
    orders: Mapping[str, Sequence[str]]
    """The features in each order that is not ruled out, by the word for it. The first is used."""
    file: FeaturesFile
    source: str
    """What errors call the features file."""
    where: Where
    parse: Callable[[Column], pd.Series] | None = None
    """Gives a column its type, if all the cells are text from a file."""


class TabularSource:
    """A `Source` over `values` [N, features]. Only what is read is made one-hot."""

    def __init__(
        self, table: TabularData, domain: TableDomain, name: str, values: Tensor, rounded: Tensor
    ) -> None:
        """`rounded` is `values` before those that collide in float32 were moved apart."""
        self.table, self.name = table, name
        self._domain, self._values, self._rounded = domain, values, rounded

    def __len__(self) -> int:
        return len(self._values)

    def read(self, rows: Tensor) -> Tensor:
        return self._domain.inputs(self._values[rows.cpu()])

    def digest(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        """The hash that the same inputs would have in an array."""
        chunks = self._rounded.split(rows_per_chunk(len(self._domain.bounds)))
        return digest([digest(self._domain.inputs(chunk)) for chunk in chunks])


def with_tabular_inputs(dataset: Dataset, table: TabularData, models: Schemas) -> Dataset:
    """`dataset` with the inputs and the domain of `table`, as `models` need them."""
    file, order = table.file, next(iter(table.orders.values()))
    cells = pd.concat([frame[list(order)] for frame in table.frames.values()], ignore_index=True)
    as_listed = file.category_order == "listed"
    known = apply_pipeline_types(_columns(table, cells, models), table.parse, dataset)
    columns = {column.name: read_column(column, as_listed) for column in known}
    domain = _domain(table, columns, models)
    exact = np.stack([columns[feature.name].exact for feature in domain.features], 1)
    rounded = (exact - [feature.offset for feature in domain.features]).astype(np.float32)
    gaps = np.array([feature.gap for feature in domain.features], np.float32)
    rounded = np.where(np.isnan(exact), gaps, rounded)
    _refuse_broken(table, domain, torch.from_numpy(rounded).double(), cells)

    sizes = [len(frame) for frame in table.frames.values()]
    values, test = rounded, slice(sizes[0])
    if models.only:
        values = np.concatenate([_codes(domain, exact[test], rounded[test]), rounded[sizes[0] :]])
    if models.each:
        originals = Originals.of(values[test], exact[test])
        domain = replace(domain, form=replace(domain.form, originals=originals))
    parts = (torch.from_numpy(array).split(sizes) for array in (values, rounded))
    sources = {
        its[0]: TabularSource(table, domain, *its) for its in zip(table.frames, *parts, strict=True)
    }

    def filled(split: Split, name: str) -> Split:
        """A task may have taken it from another split."""
        name = split.source.name if isinstance(split.source, TabularSource) else name
        return Split(sources[name], split.y, split.index)

    return replace(
        dataset,
        test=filled(dataset.test, "test"),
        val=dataset.val and filled(dataset.val, "val"),
        train=dataset.train and filled(dataset.train, "train"),
        domain=domain,
        other_readings=other_readings(domain, columns, table.orders, file),
        notes=(*_notes(table, columns), *dataset.notes),
    )


def for_models(dataset: Dataset, ask: Callable[[], Schemas]) -> Dataset:
    """Reads a task's tabular data again, as the models need it. Other data is unchanged."""
    source = dataset.test.source
    if not isinstance(source, TabularSource) or not (models := ask()).each:
        return dataset
    return replace(with_tabular_inputs(dataset, source.table, models), notes=dataset.notes)


def _columns(table: TabularData, cells: pd.DataFrame, models: Schemas) -> list[Column]:
    return [
        Column(
            name=name,
            cells=cells[name],
            entry=table.entries[name],
            models=models,
            encodings=models.encodings(name, position),
            where=table.where,
        )
        for position, name in enumerate(cells.columns)
    ]


def _domain(table: TabularData, columns: Mapping[str, Read], models: Schemas) -> TableDomain:
    file, source = table.file, table.source
    features = arranged([column.feature for column in columns.values()], file.one_hot)
    if not any(feature.moves for feature in features):
        raise BenchError(f"{source}: no feature can change, so there is no attack. Let one change.")
    if file.drop_first and models.each and not models.only:
        raise BenchError(
            f"{source}: under drop_first, a pipeline and a module cannot share their inputs. "
            "Run each on its own."
        )
    try:
        stated = tuple(read_relation(text, features) for text in file.relations)
    except BenchError as error:
        raise BenchError(f"{source}: {error}") from None
    form = FrameForm(
        dtypes={f.name: columns[f.name].own for f in features if not f.categories},
        categories={f.name: columns[f.name].own for f in features if f.categories},
        drop_first=file.drop_first,
    )
    drop_first = file.drop_first and not models.only
    return TableDomain(features=features, stated=stated, drop_first=drop_first, form=form)


def _codes(domain: TableDomain, exact: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """A feature in a relation is only rounded, since moving a value could break `a <= b`."""
    codes, related = rounded.copy(), domain.relations.involved.any(0)
    for at, feature in enumerate(domain.features):
        if feature.kind == "real" and not related[at]:
            there = ~np.isnan(exact[:, at])
            codes[there, at] = distinct_codes(exact[there, at] - feature.offset, *feature.bounds)
    return codes


def _refuse_broken(
    table: TabularData, domain: TableDomain, values: Tensor, cells: pd.DataFrame
) -> None:
    if (broken := domain.relations.broken(values)).any():
        row, clause = broken.nonzero()[0].tolist()
        involved = zip(domain.features, domain.relations.involved[clause], strict=True)
        shown = [f"{f.name} is {cells.at[row, f.name]}" for f, is_in in involved if is_in]
        raise BenchError(
            f"{table.where(broken.any(1))} breaks the relation "
            f"'{domain.relations.text_of(clause)}': {', '.join(shown)}. Mend the relation, or the "
            f"rows that break one ({int(broken.any(1).sum()):,} in all)."
        )


def _notes(table: TabularData, columns: Mapping[str, Read]) -> list[str]:
    notes = ["ε is in shares of each feature's range, and a changed category is 1."]
    moving = {name: column for name, column in columns.items() if column.feature.moves}
    real = [n for n, c in moving.items() if c.feature.kind == "real" and not table.entries[n].kind]
    if loose := [name for name in real if not (columns[name].exact % 1 > 0).any()]:
        listed = first_few(loose, _NAMED_IN_A_NOTE)
        notes.append(f'Attacks may give fractions to {listed}, unless kind = "integer".')
    if lacking := [name for name, column in moving.items() if column.feature.missing]:
        listed = first_few(lacking, _NAMED_IN_A_NOTE)
        notes.append(f"Where a row lacks {listed}, attacks do not fill it in.")
    return notes
