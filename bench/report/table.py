"""A table for any output format, and what all tables share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf

from ..evidence.manifest import Manifest, RowInfo

THREAT_TITLES = {"white-box": "White-box", "transfer": "Black-box transfer"}


@dataclass(frozen=True)
class Column:
    title: str
    group: str = ""


AT_ZERO = Column("ε = 0")


@dataclass(frozen=True)
class Figure:
    text: str
    bold: bool = False
    starred: bool = False


@dataclass(frozen=True)
class Line:
    title: str
    figures: list[Figure]


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    groups: list[list[Line]]
    leads: bool = False
    """Whether it is a headline."""


@dataclass(frozen=True)
class Report:
    tables: list[Table]
    caption: str
    remarks: list[str]
    """Errors, the reasons for n/a, and diagnostics: one line each."""


def threat_text(manifest: Manifest, eps: float | None = None) -> str:
    """The norm, the radius if there is one, and the target."""
    target = manifest.protocol["target"]
    parts = [manifest.norm.title]
    parts += [] if eps in (None, inf) else [f"ε = {manifest.radius_text(eps or 0)}"]
    return ", ".join(parts + [f"target {target}"] * (target is not None))


def row_groups(rows: list[RowInfo]) -> list[list[RowInfo]]:
    return [list(group) for _, group in groupby(rows, lambda row: (row.family, row.defense))]


def over_radii(name: str, table_at: Callable[[float], Table], manifest: Manifest) -> list[Table]:
    """One table for all of the run's radii, if it has any. With several, a row has a line each."""
    tables = [table_at(eps) for eps in manifest.eps]
    if len(tables) < 2:
        return [replace(t, title=f"{name}, {threat_text(manifest, *manifest.eps)}") for t in tables]
    radii = [Figure(manifest.radius_text(eps)) for eps in manifest.eps]
    groups = [
        [
            Line(line.title, [radius, *line.figures])
            for lines in zip(*group, strict=True)
            for radius, line in zip(radii, lines, strict=True)
        ]
        for group in zip(*(table.groups for table in tables), strict=True)
    ]
    columns = [Column("Clean") if column == AT_ZERO else column for column in tables[0].columns]
    return [Table(f"{name}, {threat_text(manifest)}", [Column("ε"), *columns], groups)]
