"""Turns one column of an attributes file into attributes: yes or no, categories, or parents."""

import re
from typing import NamedTuple

from ..errors import BenchError
from ..knowledge.label_lookup import folded
from .labels import UNKNOWN

_TICKS = ("x", "✓", "✔")
_TRUTH = dict.fromkeys(("1", "yes", "y", "true", "t", *_TICKS), 1)
_TRUTH |= dict.fromkeys(("0", "no", "n", "false", "f"), 0)
_UNKNOWN = ("?", "unknown", "na", "n_a", "#n_a", "nan", "null")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?")


class Cell(NamedTuple):
    line: int
    text: str

    @property
    def word(self) -> str:
        """Folded and without a full stop. A whole number is plain digits, however it was saved."""
        word = folded(self.text).replace("−", "-").removesuffix(".")
        if _NUMBER.fullmatch(word) and (number := float(word.replace(",", "."))).is_integer():
            return str(int(number))
        return word

    @property
    def is_known(self) -> bool:
        return self.word not in ("", *_UNKNOWN)


class Column(NamedTuple):
    attributes: list[tuple[str, list[int]]]
    """Each one's name, and its value for each class."""
    groups: list[list[int]]
    """As in `Attributes`, by position in `attributes`."""

    @property
    def dividing(self) -> list[tuple[str, list[int]]]:
        """The attributes that some class has and some class lacks."""
        return [(name, values) for name, values in self.attributes if {0, 1} <= set(values)]


def read_column(title: str, cells: list[Cell]) -> Column:
    """`cells` has one for each class. No attributes means that the column groups no classes."""
    known = [cell for cell in cells if cell.is_known]
    others = [cell for cell in known if cell.word not in (*_TRUTH, "-1")]
    if not others:
        return Column([(title, _yes_or_no(title, cells))], [])
    distinct = len({cell.word for cell in known}) == len(known)
    if distinct and len(known) > 2 and all(cell.word.isdecimal() for cell in known):
        return Column([], [])  # identifiers
    # One letter may as well be a category, as in m and f.
    mixed = any(cell.word in ("1", "0", "yes", "no", "true", "false", *_TICKS) for cell in known)
    if mixed or any(_NUMBER.fullmatch(cell.word) for cell in others):
        raise BenchError(
            f"line {others[0].line}: '{others[0].text}' in the column '{title}' is neither yes "
            "nor no. Write 1, 0 or ? for unknown, or give every class a category in words."
        )
    if distinct:  # descriptions
        return Column([], [])
    return _categories([[f"{title}_{cell.word}"] if cell.is_known else [] for cell in cells])


def _yes_or_no(title: str, cells: list[Cell]) -> list[int]:
    words = {cell.word for cell in cells}
    stated = {_TRUTH[word] for word in words if word in _TRUTH}
    if stated == {1} and words & _TRUTH.keys() <= set(_TICKS) and "-1" not in words:
        return [_TRUTH.get(cell.word, UNKNOWN) if cell.word else 0 for cell in cells]
    unclear = [cell for cell in cells if cell.word in ("", "-1")]
    if stated == {1} and unclear:
        shown = f"'{unclear[0].text}'" if unclear[0].text else "the empty cell"
        raise BenchError(
            f"line {unclear[0].line}: {shown} in the column '{title}' could mean no or unknown. "
            "Write 0 for no and ? for unknown."
        )
    return [_TRUTH.get(cell.word, UNKNOWN) for cell in cells]


def read_parents(title: str, cells: list[Cell], above: dict[str, Cell]) -> Column:
    """`cells` has each class's parent, and `above` the parents of superclasses, by `Cell.word`."""
    paths = []
    for cell in cells:
        path: list[str] = []
        while cell.is_known:
            name = f"{title}_{cell.word}" if cell.word.isdecimal() else cell.word
            if name in path:
                raise BenchError(f"line {cell.line}: '{cell.text}' is its own ancestor. Mend that.")
            path.insert(0, name)
            cell = above.get(cell.word, Cell(cell.line, ""))
        paths.append(path)
    return _categories(paths)


def _categories(paths: list[list[str]]) -> Column:
    """From each class's categories, the widest first. An empty path is unknown."""
    names = list(dict.fromkeys(name for path in paths for name in path))
    attributes = [(name, [int(name in p) if p else UNKNOWN for p in paths]) for name in names]
    levels = [{path[depth] for path in paths} for depth in range(min(map(len, paths)))]
    groups = [sorted(map(names.index, level)) for level in levels if len(level) > 1]
    return Column(attributes, groups)
