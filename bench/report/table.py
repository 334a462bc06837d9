"""A table for any output format, and what all tables share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf
from statistics import median_low

from ..evidence.cells import NOT_APPLICABLE
from ..evidence.manifest import NO_DEFENSE, Manifest, RowInfo

THREAT_TITLES = {"white-box": "White-box", "transfer": "Black-box transfer"}
MOST_LINES = 15
"""A page folds a longer table away."""
_RUNS_RATE = -1.0
"""Stands for `--reject-rate` in the rows that have no rate of their own."""


@dataclass(frozen=True)
class Column:
    title: str
    group: str = ""
    aside: bool = False
    """Whether it is context, such as clean accuracy, and not what the table's title names."""


AT_ZERO = Column("ε = 0")


@dataclass(frozen=True)
class Figure:
    text: str
    bold: bool = False
    starred: bool = False
    bar: float | None = None
    """A percentage that a page draws behind the text."""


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
    """Whether the page shows it before the other tables."""
    corner: str = "Model"
    """The heading of the first column."""
    label: str = ""
    """What LaTeX refers to it by. It names the kind of table, so it outlasts a change of ε."""
    note: str = ""
    """What follows the title in its own LaTeX caption. It has no diagnostic and no path."""
    origin: str = ""
    """The start of the title that names a run's folder, which that caption leaves out."""

    def from_run(self, origin: str) -> "Table":
        return replace(self, title=origin + self.title, origin=origin + self.origin)

    @property
    def lines(self) -> list[Line]:
        return [line for group in self.groups for line in group]

    @property
    def spans(self) -> list[tuple[str, int]]:
        """Each group of columns, and how many it has."""
        return [(name, len([*run])) for name, run in groupby(c.group for c in self.columns)]

    @property
    def only_clean(self) -> bool:
        return all(column.aside for column in self.columns)

    def trimmed(self) -> "Table":
        """Without the columns that hold no figure. A remark gives their reason.

        If that leaves only the clean figures, the title says so.
        """
        kept = [
            at
            for at in range(len(self.columns))
            if any(line.figures[at].text not in (NOT_APPLICABLE, "") for line in self.lines)
        ]
        groups = [
            [Line(line.title, [line.figures[at] for at in kept]) for line in group]
            for group in self.groups
        ]
        left = replace(self, columns=[self.columns[at] for at in kept], groups=groups)
        return replace(left, title=f"{self.origin}Clean accuracy (%)") if left.only_clean else left


@dataclass(frozen=True)
class Report:
    tables: list[Table]
    caption: str
    remarks: list[str]
    """Errors, the reasons for n/a, and diagnostics: one line each."""


def for_readers(tables: list[Table]) -> list[Table]:
    """Drops empty columns and tables. Not for CSV files, where a program may expect them."""
    shown = [table for table in map(Table.trimmed, tables) if table.columns]
    # A lone clean column would repeat the first table's.
    return shown[:1] + [t for t in shown[1:] if len(t.columns) > 1 or not t.only_clean]


def middle_radius(manifest: Manifest) -> float:
    """The radius to show where only one fits. The ends of a sweep say little."""
    return median_low([eps for eps in manifest.eps if eps > 0] or manifest.cell_radii)


def threat_text(manifest: Manifest, eps: float | None = None) -> str:
    """The norm, the radius if there is one, and the target."""
    target = manifest.protocol["target"]
    parts = [manifest.norm.title]
    if eps is not None and eps < inf:
        parts.append(f"ε = {manifest.radius_text(eps)}")
    if target is not None:
        parts.append(f"target {target}")
    return ", ".join(parts)


def table_threat(manifest: Manifest, eps: float | None = None) -> str:
    """The same with ε in plain units. Without one, the largest stands for all.

    Under a limit on queries, a figure holds only at that budget, so this says it.
    """
    text = threat_text(manifest, eps)
    if eps is not None and eps < inf:
        words = manifest.norm.in_plain_units(eps)
    elif manifest.norm.kinds:
        words = "ε is the highest severity"
    else:
        largest = max(manifest.eps, default=manifest.norm.whole)
        words = manifest.norm.in_plain_units(largest)
        words = words and f"ε = {manifest.radius_text(largest)} is {words}"
    text = f"{text} ({words})" if words else text
    return f"{text}, at {manifest.budget_text}" if manifest.query_budget else text


def row_groups(rows: list[RowInfo]) -> list[list[RowInfo]]:
    return [list(group) for _, group in groupby(rows, lambda row: (row.family, row.defense))]


def lines_of(rows: list[RowInfo], figures: Callable[[RowInfo], list[Figure]]) -> list[list[Line]]:
    """A table's `groups`."""
    return [[Line(row.title, figures(row)) for row in group] for group in row_groups(rows)]


def rate_of(row: RowInfo) -> float | None:
    """Tells rows at the same reject rate. None without a defence that rejects."""
    if row.defense == NO_DEFENSE or not row.rejects:
        return None
    return _RUNS_RATE if row.reject_rate is None else row.reject_rate


def interval_titles(over: str) -> list[str]:
    """`over` is what repeats differ in, or empty for one run."""
    return [f"95% CI over {over}", "95% CI over samples"] if over else ["95% CI"]


def rivals_of(row: RowInfo, rows: list[RowInfo]) -> list[RowInfo]:
    """The rows of its rival defence on the same architecture, at any reject rate."""
    return [r for r in rows if r.family == row.family and row.rival in (r.defense, r.defense_name)]


def over_radii(name: str, table_at: Callable[[float], Table], manifest: Manifest) -> list[Table]:
    """One table for all of the run's radii, if it has any. With several, a row has a line each."""
    tables = [table_at(eps) for eps in manifest.eps]
    if len(tables) < 2:
        return [
            replace(t, title=f"{name}, {table_threat(manifest, *manifest.eps)}") for t in tables
        ]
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
    title = f"{name}, {table_threat(manifest)}"
    columns = [Column("ε", aside=True), *columns]
    return [replace(tables[0], title=title, columns=columns, groups=groups)]
