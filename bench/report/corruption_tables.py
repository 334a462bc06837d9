"""The tables of accuracy by kind of corruption and severity.

`runs` are repeats of one another. With several, a figure is a mean ± its deviation.
"""

from collections.abc import Sequence

import pandas as pd

from ..cache.atomic_files import file_name
from ..evidence.cells import clean_key, of_row
from ..evidence.manifest import RowInfo
from .bounds import mean_text
from .finished_run import Run
from .table import Column, Figure, Line, Table, lines_of

_EACH_ALONE = "A figure by kind or severity is for that change alone, and no worst case."
_MOST_ROWS_IN_SIGHT = 3
"""With more, a page folds their tables by kind away."""


def corruption_sentences(run: Run) -> list[str]:
    """For a caption that stands under all tables."""
    if run.corruptions.empty:
        return []
    return ["Every kind was tried at every severity, so no search can find more.", _EACH_ALONE]


def corruption_tables(runs: Sequence[Run]) -> list[Table]:
    """The means over all kinds, and then each row by kind."""
    rows = [
        row
        for row in runs[0].manifest.rows
        if all(len(of_row(run.corruptions, row)) for run in runs)
    ]
    return [_means(runs, rows), *(_by_kind(runs, row) for row in rows)] if rows else []


def _means(runs: Sequence[Run], rows: list[RowInfo]) -> Table:
    rejects = any(row.rejects for row in rows)

    def figures(row: RowInfo) -> list[Figure]:
        clean = Figure(mean_text([run.value(clean_key(row)) for run in runs]))
        return [clean, *_figures([of_row(run.corruptions, row) for run in runs], rejects)]

    columns = [Column("Clean", aside=True), *_columns(runs[0], rejects)]
    title = f"Mean accuracy over the kinds (%){_target(runs[0])}"
    groups = lines_of(rows, figures)
    return Table(title, columns, groups, leads=True, label="corruptions", note=_EACH_ALONE)


def _by_kind(runs: Sequence[Run], row: RowInfo) -> Table:
    frames = [of_row(run.corruptions, row) for run in runs]
    lines = [
        Line(kind, _figures([frame[frame["kind"] == kind] for frame in frames], row.rejects))
        for kind in runs[0].manifest.norm.kinds
    ]
    return Table(
        f"Accuracy by kind (%){_target(runs[0])}: {row.title}",
        _columns(runs[0], row.rejects),
        [lines],
        leads=len(runs[0].manifest.rows) <= _MOST_ROWS_IN_SIGHT,
        corner="Kind",
        label=f"corruptions-{file_name(row.model, row.defense)}",
        note=_EACH_ALONE,
    )


def _target(run: Run) -> str:
    target = run.manifest.protocol["target"]
    return "" if target is None else f", target {target}"


def _columns(run: Run, rejects: bool) -> list[Column]:
    """A rejection counts as safe, so its share stands beside the accuracy."""
    groups = ["Right or rejected, at severity", "Rejected"] if rejects else ["At severity"]
    titles = [*map(str, sorted(set(run.corruptions["severity"]))), "mean"]
    return [Column(title, group) for group in groups for title in titles]


def _figures(frames: list[pd.DataFrame], rejects: bool) -> list[Figure]:
    """For `_columns`, from each run's lines."""
    measures = [[frame["accuracy"] for frame in frames]]
    if rejects:
        measures.append([100 * frame["rejected"] / frame["samples"] for frame in frames])
    figures = []
    for percents in measures:
        means = [one.groupby(f["severity"]).mean() for one, f in zip(percents, frames, strict=True)]
        figures += [Figure(mean_text(list(values))) for values in zip(*means, strict=True)]
        figures.append(Figure(mean_text([one.mean() for one in means])))
    return figures
