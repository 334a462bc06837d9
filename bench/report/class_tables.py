"""Accuracy by class, the weakest first."""

from collections.abc import Iterator
from math import inf

import numpy as np

from ..evidence.cells import OK, Cell, clean_key, headline_key
from ..evidence.records import as_matrix
from ..evidence.statistics import median
from .finished_run import Run
from .table import MOST_LINES, Column, Figure, Line, Table, middle_radius, table_threat

_WEAKEST = 10


def class_tables(result: Run) -> Iterator[Table]:
    """Of the main labels that occur. Where those are many, the weakest come first on their own."""
    manifest, eps = result.manifest, middle_radius(result.manifest)
    shown = {
        Column(title, row.title): cell
        for row in manifest.rows
        for title, key in (
            ("Clean", clean_key(row)),
            ("Worst" if eps < inf else "Median", headline_key(row, eps)),
        )
        if (cell := result.cells[key]).status == OK
    }
    if not shown:
        return
    cells = list(shown.values())
    truths = as_matrix(cells[0].records["truth"], np.int8) == 1
    values = {
        label: [_value(cell, truths[:, label]) for cell in cells]
        for label in manifest.main
        if truths[:, label].any()
    }
    attacked = [at for at, cell in enumerate(cells) if cell.key.threat == "all"] or [0]

    def line(label: int) -> Line:
        figures = [
            Figure(f"{value:.1f}", bar=value)
            if cell.distances is None
            else Figure(manifest.radius_text(value))
            for cell, value in zip(cells, values[label], strict=True)
        ]
        return Line(manifest.labels[label], [Figure(str(truths[:, label].sum())), *figures])

    def weakness(label: int) -> tuple[float, int]:
        return sum(values[label][at] for at in attacked), -truths[:, label].sum()

    lines = [line(label) for label in sorted(values, key=weakness)]
    titles = {f"All {len(lines):,} classes, the weakest first": lines}
    if len(lines) > MOST_LINES:
        titles = {f"The {_WEAKEST} weakest classes": lines[:_WEAKEST]} | titles
    subject = "clean accuracy (%)"
    if any(cell.key.threat == "all" for cell in cells):
        of = "and worst-case accuracy (%)" if eps < inf else "accuracy (%) and median distance"
        subject = f"clean {of}, {table_threat(manifest, eps)}"
    for title, part in titles.items() if lines else ():
        yield Table(f"{title}: {subject}", [Column("Samples"), *shown], [part], corner="Class")


def _value(cell: Cell, members: np.ndarray) -> float:
    if cell.distances is not None:
        return median(cell.distances[members])
    return 100 * float(cell.credit[members].mean())
