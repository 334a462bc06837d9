"""The tables of paired tests: a short choice of the pairs that `pairs.csv` holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import inf
from statistics import median_low

from ..evidence.cells import NOT_APPLICABLE
from ..evidence.manifest import NO_DEFENSE, Manifest, RowInfo
from .pairs import Pair, find_pair
from .table import (
    Column,
    Figure,
    Line,
    Table,
    interval_titles,
    middle_radius,
    over_radii,
    rate_of,
    table_threat,
)

SIGNIFICANT = 0.05
_MOST_LINES = 6
_MOST_DEFENSES = 3
"""Those under which the models are compared. More would make the table too wide.
Repeats have a further interval, and so room for one fewer."""


@dataclass(frozen=True)
class _Layout:
    """Each line has two models and each group of columns a defence, or the other way round."""

    corner: str
    lines: dict[tuple[str, str], str]
    """The first and the second name, and the line's title."""
    groups: dict[str, str]
    rows: dict[tuple[str, str], RowInfo]
    """By a name from `lines` and one from `groups`."""


def paired_tables(pairs: Sequence[Pair], manifest: Manifest, over: str = "") -> Iterator[Table]:
    """One between the defences and one between the models. `over` names what repeats differ in."""
    rows = [row for row in manifest.rows if not row.draws]
    models = _between_models(rows, _MOST_DEFENSES - 1 if over else _MOST_DEFENSES)
    for layout in (_between_defenses(rows), models) if pairs else ():
        yield from _tables(layout, pairs, manifest, over)


def paired_sentences(pairs: Sequence[Pair], manifest: Manifest) -> list[str]:
    if not pairs:
        return []
    test = "McNemar's exact test"
    if len(pairs[0].differences) > 1:
        test = "the larger of a paired t-test's over the runs and McNemar's over the samples"
    sentences = [f"p is {test}."]
    if len(pairs) > 1:
        sentences = [
            f"p is {test}, with Holm's correction for all {len(pairs):,} pairs tested; the "
            "intervals are not simultaneous."
        ]
    if any(pair.p < SIGNIFICANT for pair in pairs):
        sentences.append(f"* on a difference: p < {SIGNIFICANT}.")
    if any(row.draws for row in manifest.rows):
        sentences.append("Randomised rows have no paired test.")
    return sentences


def _between_models(rows: list[RowInfo], most_defenses: int) -> _Layout:
    models = [row for row in rows if row.defense == NO_DEFENSE]
    compared = list(combinations(models, 2))
    if len(compared) > _MOST_LINES:
        compared = compared[: len(models) - 1]
    defenses = [row.defense for row in _at_middle_rate(rows)]
    shared = [name for name in dict.fromkeys(defenses) if defenses.count(name) > 1]
    return _Layout(
        "Models",
        {(a.model, b.model): f"{b.title} − {a.title}" for a, b in compared},
        {name: "No defence" if name == NO_DEFENSE else name for name in shared[:most_defenses]},
        {(row.model, row.defense): row for row in rows},
    )


def _between_defenses(rows: list[RowInfo]) -> _Layout:
    """Each defence against the reference at the same reject rate, and that against no defence."""
    defended = {row.defense: row for row in rows if row.defense != NO_DEFENSE}
    shown = list(defended.values())
    if len(shown) > _MOST_LINES:
        shown = _at_middle_rate(shown)
    lines = {}
    references = _references(shown)
    for row in sorted(shown, key=lambda row: row not in references):
        same_rate = [other for other in references if rate_of(other) == rate_of(row)]
        first = NO_DEFENSE if row in references else (same_rate or references)[0].defense
        lines[first, row.defense] = f"{row.defense} − {first}"
    return _Layout(
        "Defences",
        lines,
        {row.model: row.title for row in rows if row.defense == NO_DEFENSE},
        {(row.defense, row.model): row for row in rows},
    )


def _references(rows: list[RowInfo]) -> list[RowInfo]:
    """The rows of the defence that most others name as their rival, or else of the first."""
    rivals = {row.defense_name: row.rival for row in rows}

    def challengers(name: str) -> int:
        return sum(rival == name and rivals[name] != other for other, rival in rivals.items())

    reference = max(rivals, key=challengers, default="")
    return [row for row in rows if row.defense_name == reference]


def _at_middle_rate(rows: list[RowInfo]) -> list[RowInfo]:
    """Of a defence that has several reject rates, only the rows at the middle one."""

    def middle(name: str) -> float:
        return median_low({rate_of(row) or 0 for row in rows if row.defense_name == name})

    return [row for row in rows if (rate_of(row) or 0) == middle(row.defense_name)]


def _tables(layout: _Layout, pairs: Sequence[Pair], manifest: Manifest, over: str) -> list[Table]:
    parts = ("difference", *interval_titles(over), "p")

    def figures(names: tuple[str, str], group: str, eps: float) -> list[Figure]:
        first, second = (layout.rows.get((name, group)) for name in names)
        pair = find_pair(pairs, first, second, eps) if first and second else None
        if pair is None:
            return [Figure(NOT_APPLICABLE), *[Figure("")] * (len(parts) - 1)]
        intervals = [Figure(" to ".join(map(_points, ends))) for ends in pair.intervals]
        difference = Figure(_points(pair.difference), starred=pair.p < SIGNIFICANT)
        return [difference, *intervals, Figure(f"{pair.p:.2g}")]

    def table_at(eps: float) -> Table:
        titles = layout.groups.values() if len({group for _, group in layout.rows}) > 1 else [""]
        lines = [
            Line(
                title, [figure for group in layout.groups for figure in figures(names, group, eps)]
            )
            for names, title in layout.lines.items()
        ]
        return Table(
            "",
            [Column(part, title) for title in titles for part in parts],
            [lines],
            leads=True,
            corner=layout.corner,
            label=f"paired-{layout.corner.lower()}" + (f"-{over}" if over else ""),
            note=" ".join(paired_sentences(pairs, manifest)),
        )

    if not layout.lines or not layout.groups:
        return []
    middle = table_at(eps := middle_radius(manifest))
    if not middle.trimmed().columns:
        return []
    name = f"Paired difference in worst case (points) between {layout.corner.lower()}"
    if eps == inf:
        name = f"{layout.corner}: samples that hold further, less those that fall sooner (%)"
    if 1 < len(manifest.eps) <= _MOST_LINES // len(layout.lines):
        return over_radii(name, table_at, manifest)
    return [replace(middle, title=f"{name}, {table_threat(manifest, eps)}")]


def _points(value: float) -> str:
    # A spreadsheet takes a leading hyphen for a formula.
    return f"{value:z.1f}".replace("-", "−")
