"""Reads the file of `--attributes`: a line for each class, and a column for each attribute."""

from pathlib import Path

import torch

from ..errors import BenchError, first_few, suggest
from ..knowledge.label_lookup import LabelIndex, folded
from .attribute_columns import Cell, Column, read_column, read_parents
from .attributes import Attributes
from .labels import UNKNOWN, Labels
from .spreadsheets import read_sheet

_CLASS_TITLES = ("class", "classes", "class_name", "class_id", "label", "name")
_PARENT_TITLES = ("parent", "superclass")


def read_attributes(
    path: Path, labels: Labels, reordered: bool = False
) -> tuple[Attributes, tuple[str, ...]]:
    """The attributes of the main labels, and sentences for the caption on how they were read.

    `reordered` says that the data numbers its classes otherwise than the model.
    """
    try:
        sheet = read_sheet(path, _has_a_known_title) or read_sheet(path, _is_filled)
    except OSError as error:
        raise BenchError(f"Cannot read the attributes in {path}: {error.strerror}.") from None
    if sheet is None:
        raise BenchError(
            f"{path} has no header with two columns. Start it with class,parent or with "
            "class and the attributes' names."
        )
    titles = sheet.header
    columns = [
        [Cell(line, cells[at] if at < len(cells) else "") for line, cells in sheet.rows]
        for at in range(len(titles))
    ]
    try:
        return _joined(_read_columns(titles, columns, labels, reordered), labels)
    except BenchError as error:
        joint = ", " if str(error).startswith("line ") else ": "
        raise BenchError(f"{path}{joint}{error}") from None


def _has_a_known_title(titles: list[str]) -> bool:
    return any(folded(title) in (*_CLASS_TITLES, *_PARENT_TITLES) for title in titles)


def _is_filled(titles: list[str]) -> bool:
    return any(titles[1:])


def _read_columns(
    titles: list[str], columns: list[list[Cell]], labels: Labels, reordered: bool
) -> list[tuple[str, Column]]:
    classes = [labels.names[at] for at in labels.main]
    own = _class_column(titles, columns, classes)
    names = columns[own]
    parents = [at for at, title in enumerate(titles) if folded(title) in _PARENT_TITLES]
    superclasses = {cell.word for at in parents for cell in columns[at] if cell.is_known}
    rows, upper = _rows_of_classes(names, classes, superclasses, reordered)
    read = []
    for at, (title, cells) in enumerate(zip(titles, columns, strict=True)):
        if at == own or (not title and (at < own or not any(cell.text for cell in cells))):
            continue  # the classes, pandas' index, or an empty column
        if not title:
            raise BenchError(f"column {at + 1} has no title. Name its attribute, or remove it.")
        of_classes = [cells[row] for row in rows]
        if at in parents:
            above = {names[row].word: cells[row] for row in upper}
            read.append((title, read_parents(title, of_classes, above)))
            continue
        column, filled = read_column(title, of_classes), [r for r in upper if cells[r].is_known]
        if column.dividing and filled:
            raise BenchError(
                f"line {names[filled[0]].line}: '{names[filled[0]].text}' is a superclass. "
                f"Leave its '{title}' empty, and give that for each of its classes."
            )
        read.append((title, column))
    return read


def _class_column(titles: list[str], columns: list[list[Cell]], classes: list[str]) -> int:
    """The one that names the most classes, or else one with a fitting title, or else the first."""
    words = {folded(name) for name in classes if not name.isdecimal()}

    def fit(at: int) -> tuple[int, bool, bool]:
        cells = {cell.word for cell in columns[at]}
        return len(cells & words), folded(titles[at]) in _CLASS_TITLES, _is_numbered(columns[at])

    # Numbers without a title are pandas' index, which need not be in the order of the classes.
    titled = [at for at, title in enumerate(titles) if title or not _is_numbered(columns[at])]
    titled = [at for at in titled if any(cell.text for cell in columns[at])]
    likely = [at for at in titled if at == titled[0] or any(fit(at)[:2])]
    if not likely:
        raise BenchError("no column holds the classes. Give that one the title 'class'.")
    return max(likely, key=fit)


def _is_numbered(cells: list[Cell]) -> bool:
    return all(cell.word.isdecimal() for cell in cells)


def _rows_of_classes(
    names: list[Cell], classes: list[str], superclasses: set[str], reordered: bool
) -> tuple[list[int], list[int]]:
    """The row of each class, and the rows of superclasses."""
    numbered = all(name.isdecimal() for name in classes)
    by_position = not any(name.isdecimal() for name in classes) and _is_numbered(
        [cell for cell in names if cell.word.isdecimal() or cell.word not in superclasses]
    )
    if by_position and reordered:
        raise BenchError(
            "its classes are numbers, but the data and the model have them in different orders. "
            f"Write their names, as in {classes[0]}."
        )
    index = LabelIndex([str(at) for at in range(len(classes))] if by_position else classes)
    rows: dict[int | str, int] = {}
    for row, cell in enumerate(names):
        found = index.find(cell.text)
        found = index.find(cell.word) if found is None else found
        if found is None and (cell.word not in superclasses or cell.word.isdecimal()):
            advice = suggest(cell.text, classes)
            if by_position:
                advice = f"Number the classes from 0 to {len(classes) - 1}, or name them."
            elif numbered:
                advice = (
                    f"The data's classes are the numbers {classes[0]} to {classes[-1]}. Write "
                    "those in a column 'class', or name the classes in the data (`labels` in an "
                    ".npz file or in bench.evaluate)."
                )
            raise BenchError(f"line {cell.line}: there is no class '{cell.text}'. {advice}")
        key = cell.word if found is None else found
        if key in rows:
            raise BenchError(
                f"line {cell.line}: '{cell.text}' is on line {names[rows[key]].line} too. "
                "Keep one line for each class, under a header whose first title is 'class'."
            )
        rows[key] = row
    if missing := [name for at, name in enumerate(classes) if at not in rows]:
        raise BenchError(
            f"no line below the header is for {first_few(missing, 8)}. Add one for each class, "
            "with ? for what is unknown."
        )
    upper = [row for key, row in rows.items() if isinstance(key, str)]
    return [rows[at] for at in range(len(classes))], upper


def _joined(
    columns: list[tuple[str, Column]], labels: Labels
) -> tuple[Attributes, tuple[str, ...]]:
    taken = dict.fromkeys(map(folded, labels.names), "a label of the data")
    values: dict[str, list[int]] = {}
    groups, left_out = [], []
    for title, column in columns:
        if not column.attributes:
            left_out.append(title)
        dividing = dict(column.dividing)
        left_out += [name for name, _ in column.attributes if name not in dividing]
        for name, its in dividing.items():
            if folded(name) in taken:
                raise BenchError(
                    f"'{name}' in the column '{title}' is also {taken[folded(name)]}. Rename it."
                )
            taken[folded(name)], values[name] = "another attribute", its
        order = list(values)
        groups += [tuple(order.index(column.attributes[at][0]) for at in g) for g in column.groups]
    if not values:
        raise BenchError(
            "no column divides the classes into groups. Add a column 'parent', or one of 1 and 0."
        )
    matrix = torch.tensor(list(values.values()), dtype=torch.int8).T.contiguous()
    notes = []
    if left_out:
        notes.append(f"Left out of --attributes, as they group nothing: {first_few(left_out, 8)}.")
    if unknown := int((matrix == UNKNOWN).sum()):
        notes.append(f"Empty or unknown in --attributes: {unknown} of {matrix.numel()} values.")
    return Attributes(tuple(values), matrix, tuple(groups)), tuple(notes)
