"""Paired tests between the models of one run, which were all attacked on the same samples."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from math import inf

from ..evidence.cells import NOT_APPLICABLE, OK, Cell, Key, headline_key
from ..evidence.manifest import NO_DEFENSE, Manifest, RowInfo
from ..evidence.paired_change import Change
from .table import Column, Figure, Line, Table, middle_radius, over_radii, threat_text

_MOST_LINES = 6
_PARTS = ("difference", "95% CI", "p")


def paired_tables(cells: dict[Key, Cell], manifest: Manifest) -> Iterator[Table]:
    """A line for each pair of models, and columns for each defence that both have."""
    # The exact test needs each sample to hold or fall, which a randomised row's do not.
    rows = {(row.model, row.defense): row for row in manifest.rows if not row.draws}
    models = [row for row in rows.values() if row.defense == NO_DEFENSE]
    pairs = list(combinations(models, 2))
    if len(pairs) > _MOST_LINES:
        pairs = pairs[: len(models) - 1]
    defenses = list(dict.fromkeys(defense for _, defense in rows))

    def figures(first: RowInfo, second: RowInfo, defense: str, eps: float) -> list[Figure]:
        both = [rows.get((row.model, defense)) for row in (first, second)]
        done = [c for row in both if row and (c := cells[headline_key(row, eps)]).status == OK]
        texts = _texts(change_between(*done)) if len(done) == 2 else (NOT_APPLICABLE, "", "")
        return list(map(Figure, texts))

    def table_at(eps: float) -> Table:
        group = {d: "No defence" if d == NO_DEFENSE else d for d in defenses if len(defenses) > 1}
        columns = [Column(part, group.get(d, "")) for d in defenses for part in _PARTS]
        lines = [
            Line(f"{b.title} − {a.title}", [f for d in defenses for f in figures(a, b, d, eps)])
            for a, b in pairs
        ]
        return Table("", columns, [lines], leads=True, corner="Models")

    if not pairs or not table_at(middle := middle_radius(manifest)).trimmed().columns:
        return
    name = "Paired difference in worst case (points)"
    if middle == inf:
        name = "Samples that hold further, less those that fall sooner (%)"
    if 1 < len(manifest.eps) <= _MOST_LINES // len(pairs):
        yield from over_radii(name, table_at, manifest)
    else:
        yield replace(table_at(middle), title=f"{name}, {threat_text(manifest, middle)}")


def change_between(first: Cell, second: Cell) -> Change:
    """At an infinite ε, a sample is gained where its nearest evasion lies further."""
    if first.distances is None or second.distances is None:
        return Change.between(first.credit, second.credit)
    return Change.between(first.distances > second.distances, second.distances > first.distances)


def _texts(change: Change) -> tuple[str, str, str]:
    # A spreadsheet takes a leading hyphen for a formula.
    points, low, high = (f"{x:.1f}".replace("-", "−") for x in (change.points, *change.interval))
    return points, f"{low} to {high}", f"{change.p_value:.2g}"
