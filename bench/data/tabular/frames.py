"""A dataset from data frames and a features file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...errors import BenchError, suggest
from ...knowledge.names import LabelIndex
from ..dataset import Dataset
from ..user import dataset_from_arrays
from .columns import Where, feature_of, refuse_missing
from .domain import TableDomain
from .features_file import Described, FeaturesFile, read_features
from .relation_reader import read_relation

_NAMED_IN_A_NOTE = 20


def dataset_from_frames(
    x: pd.DataFrame,
    y: Any = None,
    *,
    features: Path | str | Mapping[str, Any],
    x_val: pd.DataFrame | None = None,
    y_val: Any = None,
    x_train: pd.DataFrame | None = None,
    y_train: Any = None,
    **meaning: Any,
) -> Dataset:
    """A table's test, validation and training rows. Without `y`, `features` names the label.

    `meaning` is `labels`, `main` and `exclusive`, as in `evaluate`.
    """
    file, source = read_features(features)
    given = {"": (x, y), "_val": (x_val, y_val), "_train": (x_train, y_train)}
    given = {part: two for part, two in given.items() if any(one is not None for one in two)}
    frames = {part: _checked(frame, f"x{part}") for part, (frame, _) in given.items()}
    titles = list(frames[""].columns)
    has_label = y is None or any(LabelIndex(titles).find(name) is not None for name in file.label)
    label = [_title(name, titles, source) for name in file.label if has_label]
    said = _described(file, titles, label, source)
    for part, frame in frames.items():
        wanted = [*said, *(label if given[part][1] is None else ())]
        if lacking := [name for name in wanted if name not in frame]:
            raise BenchError(f"x{part} has no column '{lacking[0]}'. Give it the columns of x.")
    table = pd.concat({part: frame[list(said)] for part, frame in frames.items()})
    domain, values = _encoded(table, said, file, source, _places(frames))
    inputs = domain.inputs(values).split([len(frame) for frame in frames.values()])
    arrays = {f"x{part}": its_inputs for part, its_inputs in zip(frames, inputs, strict=True)}
    for part, (_, target) in given.items():
        arrays[f"y{part}"] = _target(target, frames[part], label, part, source)
    if len(label) > 1 and meaning.get("labels") is None:
        meaning["labels"] = label
    dataset = dataset_from_arrays(**arrays, **meaning, domain=domain)
    return replace(dataset, notes=(*_notes(domain, values, said, dataset), *dataset.notes))


def _checked(frame: Any, name: str) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise BenchError(f"With features, {name} must be a data frame, not {type(frame).__name__}.")
    frame = frame.rename(columns=str)
    if frame.empty:
        raise BenchError(f"{name} is empty. Give at least one row.")
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise BenchError(f"The table has the column '{twice}' twice. Rename or remove one.")
    return frame


def _title(name: str, titles: Sequence[str], source: str) -> str:
    if (at := LabelIndex(titles).find(name)) is None:
        raise BenchError(f"{source}: the table has no column '{name}'. {suggest(name, titles)}")
    return titles[at]


def _described(
    file: FeaturesFile, titles: list[str], label: list[str], source: str
) -> dict[str, Described]:
    """In the order of a module's inputs: the file's if it lists them all, or else the table's."""
    listed = {_title(name, titles, source): said for name, said in file.features.items()}
    if len(listed) < len(file.features):
        raise BenchError(f"{source} describes a feature twice, in two spellings. Keep one.")
    unused = [*label, *(_title(name, titles, source) for name in file.ignore)]
    if both := [name for name in unused if name in listed]:
        raise BenchError(f"{source}: '{both[0]}' is the label or is ignored, so it is no feature.")
    if not (names := [title for title in titles if title not in unused]):
        raise BenchError("The table has no features. Give it a column beside the label.")
    return listed if len(listed) == len(names) else {n: listed.get(n, Described()) for n in names}


def _places(frames: dict[str, pd.DataFrame]) -> Where:
    def where(rows: Any) -> str:
        at = int(np.asarray(rows).argmax())
        part, row = [(part, row) for part, frame in frames.items() for row in frame.index][at]
        index = frames[part].index
        return f"{index.name or f'x{part}, row'} {row}"

    return where


def _encoded(
    table: pd.DataFrame, said: dict[str, Described], file: FeaturesFile, source: str, where: Where
) -> tuple[TableDomain, torch.Tensor]:
    features, columns = zip(*(feature_of(n, table[n], said[n], where) for n in said), strict=True)
    if not any(feature.moves for feature in features):
        raise BenchError(f"{source}: no feature can change, so there is no attack. Let one change.")
    try:
        stated = tuple(read_relation(text, features) for text in file.relations)
    except BenchError as error:
        raise BenchError(f"{source}: {error}") from None
    domain = TableDomain(features=features, stated=stated)
    values = torch.from_numpy(np.stack(columns, 1).astype(np.float64))
    if (broken := domain.relations.broken(values)).any():
        row, clause = broken.nonzero()[0].tolist()
        cells = table.iloc[row][domain.relations.involved[clause].numpy()]
        raise BenchError(
            f"{where(broken.any(1))} breaks the relation '{domain.relations.text_of(clause)}': "
            f"{', '.join(f'{name} is {cell}' for name, cell in cells.items())}. Mend the relation, "
            f"or the rows that break one ({int(broken.any(1).sum()):,} in all)."
        )
    return domain, values


def _target(given: Any, frame: pd.DataFrame, label: list[str], part: str, source: str) -> Any:
    if given is None and not label:
        raise BenchError(f'{source} names no label. Add label = "COLUMN", or give y{part}.')
    if given is None:
        given = frame[label].fillna(-1).astype(float) if len(label) > 1 else frame[label[0]]
    if isinstance(given, pd.Series):
        refuse_missing("the label", given.isna(), _places({part: given}))
        return np.array(given.tolist())
    return given


def _notes(
    domain: TableDomain, values: torch.Tensor, said: dict[str, Described], dataset: Dataset
) -> list[str]:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(names[:_NAMED_IN_A_NOTE]) + ", …" * (len(names) > _NAMED_IN_A_NOTE)

    features = domain.features
    inputs = [f"{f.name} ({f.width}, one-hot)" if f.categories else f.name for f in features]
    notes = [
        "ε is in shares of each feature's range, and a changed category is 1.",
        f"The model's inputs are taken to be in this order: {listed(inputs)}.",
    ]
    if not dataset.numbered:
        notes.append(f"Its outputs are taken to be: {listed(dataset.labels.names)}.")
    whole = zip(features, (values % 1 == 0).all(0).tolist(), strict=True)
    if loose := [f.name for f, w in whole if w and f.moves and not said[f.name].kind]:
        loose = [f.name for f in features if f.name in loose and f.kind == "real"]
    if loose:
        notes.append(f'Attacks may give fractions to {listed(loose)}, unless kind = "integer".')
    return notes
