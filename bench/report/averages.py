"""Tables over one run or several: with repeats, each figure is a mean ± its deviation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from ..evidence.cells import NOT_APPLICABLE
from ..evidence.manifest import NO_DEFENSE, RowInfo
from . import measures
from .grouping import Study
from .result import Result
from .table import THREAT_TITLES, Column, Figure, Line, Table, threat_text


@dataclass(frozen=True)
class _Series:
    column: Column
    runs: Sequence[Result]
    measure: Callable[[Result, RowInfo], float]
    percent: bool = True

    def figure(self, row: RowInfo) -> Figure:
        mean, deviation = measures.mean_and_deviation([self.measure(r, row) for r in self.runs])
        if math.isnan(mean):
            return Figure(NOT_APPLICABLE)
        digits = 1 if self.percent else 4
        shown = min(mean, 99.9) if self.percent and mean < 100 else mean  # 99.96 is not 100
        return Figure(f"{shown:.{digits}f}" + f" ± {deviation:.{digits}f}" * (len(self.runs) > 1))


def clean_table(runs: Sequence[Result]) -> Table:
    """Tables 3 and 4 of Melacci et al.: the undefended models on clean test data."""
    manifest = runs[0].manifest
    series = [_Series(Column("F1 (%)"), runs, partial(measures.clean_f1, column="f1"))]
    if manifest.exclusive:
        series.append(_Series(Column("AccMain (%)"), runs, measures.clean_accuracy))
    else:
        f1_main = partial(measures.clean_f1, column="f1_main")
        series.append(_Series(Column("F1Main (%)"), runs, f1_main))
    if manifest.protocol["rules"] is not None:
        loss = measures.clean_constraint_loss
        series.append(_Series(Column("Constraint loss φ"), runs, loss, percent=False))
    rows = [row for row in manifest.rows if row.defense == NO_DEFENSE]
    return _table("Clean test data, without a defence", rows, series)


def attack_table(runs: Sequence[Result], eps: float) -> Table:
    """Tables 5 and 6 of Melacci et al., with the worst case."""
    manifest = runs[0].manifest
    series = [_Series(Column("ε = 0"), runs, measures.clean_accuracy)]
    series += [
        _Series(
            Column(attack.title, group),
            runs,
            partial(measures.accuracy, threat=threat, attack=attack.name, eps=eps),
        )
        for threat, group in THREAT_TITLES.items()
        for attack in manifest.attacks
        if threat in attack.threats and attack.column
    ]
    series.append(_Series(Column("Worst case"), runs, partial(measures.worst_case, eps=eps)))
    if manifest.certifiers:
        series.append(_Series(Column("Certified"), runs, partial(measures.certified, eps=eps)))
    return _table(f"Accuracy (%), {threat_text(manifest, eps)}", manifest.rows, series)


def side_by_side(study: Study, eps: float) -> Table:
    shown: dict[str, Callable[[Result, RowInfo], float]] = {
        "Clean": measures.clean_accuracy,
        "Rejected": measures.clean_rejection,
        "Worst case": partial(measures.worst_case, eps=eps),
    }
    if any(run.manifest.certifiers for run in study.runs):
        shown["Certified"] = partial(measures.certified, eps=eps)
    series = [
        _Series(
            Column(title, variant.title if len(study.variants) > 1 else ""), variant.runs, measure
        )
        for variant in study.variants
        for title, measure in shown.items()
    ]
    rows = {(row.model, row.defense): row for run in study.runs for row in run.manifest.rows}
    return _table(
        f"Worst case (%), {threat_text(study.runs[0].manifest, eps)}", list(rows.values()), series
    )


def _table(title: str, rows: list[RowInfo], series: list[_Series]) -> Table:
    groups = [
        [Line(row.title, [one.figure(row) for one in series]) for row in group]
        for _, group in groupby(rows, lambda row: (row.family, row.defense))
    ]
    return Table(title, [one.column for one in series], groups)
