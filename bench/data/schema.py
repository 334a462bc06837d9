"""What a fitted pipeline says of the table that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """The categories that a model's encoder was fitted on, for one column."""

    column: str | int
    """Its name, or its position for a model that was fitted on an array."""
    categories: tuple[Any, ...]
    """None or NaN among them is a missing value."""
    direct: bool = True
    """False behind a step that may rewrite values. It then counts only if the data agrees."""


@dataclass(frozen=True, kw_only=True)
class Schema:
    """A model with a schema gets the user's own values and types, and missing values too."""

    columns: tuple[str, ...] = ()
    """The names that it was fitted on. Empty if it takes its columns by position."""
    encodings: tuple[Encoding, ...] = ()


@dataclass(frozen=True)
class Schemas:
    """Those of a run's models, which all share the same inputs."""

    each: tuple[Schema, ...] = ()
    only: bool = False
    """Whether every model has one, so that none computes with the float32 inputs themselves."""

    def encodings(self, name: str, position: int) -> list[Encoding]:
        found = (encoding for schema in self.each for encoding in schema.encodings)
        return [encoding for encoding in found if encoding.column in (name, position)]

    def dummies(self, name: str, titles: Sequence[str]) -> list[str]:
        """The categories of `name` in columns such as `job_clerk`, which `pd.get_dummies` makes."""
        found = []
        for schema in self.each:
            absent = [title for title in titles if title not in schema.columns]
            for column in schema.columns if name in absent else ():
                owners = [title for title in absent if column.startswith(f"{title}_")]
                if column not in titles and max(owners, key=len, default=None) == name:
                    found.append(column.removeprefix(f"{name}_"))
        return found
