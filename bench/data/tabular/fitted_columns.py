"""Makes the frame that a model was fitted on from a table's columns."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn
from unicodedata import normalize

from ...errors import BenchError

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_SEPARATORS = ("_", "__", "=", "-", ".", ":", "/", "|", " ")
"""Between a column and its category, as in `job_clerk`. The first is that of `pd.get_dummies`."""
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MISSING = ("nan", "<NA>")
"""How `pd.get_dummies` names the column for a missing value."""


def tidied(text: str) -> str:
    """Normalises a name as the reader of text files does."""
    return normalize("NFC", text.strip())


def underscored(text: str) -> str:
    """A name as LightGBM stores it."""
    return text.replace(" ", "_")


class FittedColumns:
    def __init__(self, names: Sequence[str], categories: Mapping[str, Collection[Any]]) -> None:
        """`categories` has every column of the table, with nothing for a number."""
        self.names, self._categories = names, categories
        spelt = {name: name if name in categories else tidied(name) for name in names}
        spaced = {underscored(title): title for title in categories.keys() - spelt.values()}
        spelt = {n: t if t in categories else spaced.get(n, t) for n, t in spelt.items()}
        self.titles = {name: title for name, title in spelt.items() if title in categories}
        """The table's column for each name that has one."""
        self.dummies: dict[str, tuple[str, str]] = {}
        """The column and the category for each name such as `job_clerk`."""
        # The longest first, so that `job_type` gets its dummies before `job` can.
        unused = categories.keys() - set(self.titles.values())
        for title in sorted(unused, key=len, reverse=True):
            if categories[title] and self.lacking:
                self.dummies |= self._dummies_of(title)

    @property
    def lacking(self) -> list[str]:
        """The fitted columns that the data lacks. That is harmless while the model reads none."""
        return [name for name in self.names if name not in self.titles and name not in self.dummies]

    def labels(self, title: str) -> list[str]:
        """The categories that the dummies of a column name."""
        found = (label for its, label in self.dummies.values() if its == title)
        return [label for label in found if label not in _MISSING]

    def frame(self, rows: "DataFrame", blank: bool = False) -> "DataFrame":
        """The model's frame. A lacking column raises when read or, with `blank`, is missing."""
        import pandas as pd

        if len(self.titles) == len(self.names):
            return rows[list(self.titles.values())].set_axis(list(self.names), axis=1)
        columns: dict[str, Any] = {name: rows[title] for name, title in self.titles.items()}
        for name, (title, label) in self.dummies.items():
            columns[name] = _holds(rows[title], label)
        for name in self.lacking:
            filler = None if blank else _Unread(self.refusal([name]))
            columns[name] = pd.Series([filler] * len(rows), rows.index, object)
        return pd.DataFrame(columns)[list(self.names)]

    def refusal(self, read: Sequence[str]) -> str:
        """The error message for a model that reads one of these lacking columns."""
        listed = " or ".join(f"'{name}'" for name in read[:3])
        if len(read) > 3:
            listed += " or others"
        start = (
            f"The model was fitted on the column {listed} and needs it, but the features are "
            f"{', '.join(self._categories)}."
        )
        for name in read:
            if advice := self._for_a_dummy(name):
                return f"{start} {advice}"
        return (
            f"{start} Put it in the data under that name. With a features file, list it under "
            '[features] and not under ignore: may = "stay" keeps attacks off it, and a date needs '
            'kind = "category". If it is the label, an id or a date with over 1,000 values, fit '
            "the model without it."
        )

    def _for_a_dummy(self, name: str) -> str | None:
        used = {*self.titles.values(), *(title for title, _ in self.dummies.values())}
        for title in (title for title in self._categories if title not in used):
            for value in map(str, self._categories[title]):
                if name.endswith(tuple(separator + value for separator in _SEPARATORS)):
                    prefix = name.removesuffix(value).rstrip("".join(_SEPARATORS))
                    return f"If '{name}' is a dummy of {title}, rename that column to '{prefix}'."
                if name.endswith(value):
                    return (
                        f"If '{name}' is a dummy of {title}, fit the model with it named "
                        f"'{title}_{value}', as pd.get_dummies names it in a frame."
                    )
        return None

    def _dummies_of(self, title: str) -> dict[str, tuple[str, str]]:
        """With the separator under which most of them name a category."""
        values, lacking = set(map(_key, self._categories[title])), self.lacking
        texts = {one for one in self._categories[title] if isinstance(one, str)}
        spaced = {underscored(one): one for one in texts if underscored(one) not in texts}

        def labels(separator: str) -> dict[str, str]:
            start = title + separator
            starts = (start, underscored(start))
            named = (name for name in lacking if name.lstrip().startswith(starts))
            found = {name: name.lstrip()[len(start) :] for name in named}
            return {name: spaced.get(label, label) for name, label in found.items()}

        def matches(found: dict[str, str]) -> int:
            return len(values & set(map(_key, found.values())))

        found = max(map(labels, _SEPARATORS), key=matches)
        # `job_count` and `age_65` are no dummies. The first category often has none, though.
        if 2 * matches(found) < len(values - {""}) - 1:
            return {}
        return {name: (title, label) for name, label in found.items()}


def _key(value: Any) -> str | float:
    """A key under which 1, 1.0 and "1" are equal, since a dummy's name does not keep the type."""
    text = tidied(str(value))
    return float(text) if _NUMBER.fullmatch(text) else text


def _holds(cells: "Series", label: str) -> "Series":
    if label in _MISSING:
        return cells.isna() | cells.isin([label])
    distinct = cells.dropna().unique()
    same = [one for one in distinct if not isinstance(one, str) and _key(one) == _key(label)]
    return cells.isin([label, *same])


class _Unread:
    """A placeholder cell that a model may pass on or drop. Any use of it stops the run."""

    def __init__(self, refusal: str) -> None:
        self._refusal = refusal

    def _refuse(self, *_: Any) -> NoReturn:
        raise BenchError(self._refusal)

    __eq__ = __ne__ = __lt__ = __gt__ = __hash__ = __bool__ = __float__ = __str__ = _refuse
