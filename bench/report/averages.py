"""Tables over one run or several: with repeats, each figure is a mean ± its deviation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ..evidence.cells import NOT_APPLICABLE
from ..evidence.manifest import CERTIFIED, NO_DEFENSE, WORST_CASE, RowInfo
from . import measures
from .finished_run import Run
from .run_groups import Entry, Study
from .table import AT_ZERO, THREAT_TITLES, Column, Figure, Line, Table, row_groups

_PERCENT = ".1f"
_Measure = Callable[[Run, RowInfo], float]


@dataclass(frozen=True)
class _Series:
    column: Column
    runs: Sequence[Run]
    measure: _Measure
    style: str = _PERCENT

    def figure(self, row: RowInfo) -> Figure:
        return mean_figure([self.measure(run, row) for run in self.runs], self.style)


def mean_figure(values: Sequence[float], style: str = _PERCENT) -> Figure:
    mean, deviation = measures.mean_and_deviation(values)
    if math.isnan(mean):
        return Figure(NOT_APPLICABLE)
    if math.isinf(mean):
        return Figure("∞")
    shown = min(mean, 99.9) if style == _PERCENT and mean < 100 else mean  # not 100
    return Figure(f"{shown:{style}}" + f" ± {deviation:{style}}" * (len(values) > 1))


def clean_table(runs: Sequence[Run]) -> Table:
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
        series.append(_Series(Column("Constraint loss φ"), runs, loss, ".4f"))
    rows = [row for row in manifest.rows if row.defense == NO_DEFENSE]
    return _table("Clean test data, without a defence", rows, series)


def attack_table(runs: Sequence[Run], eps: float) -> Table:
    """Tables 5 and 6 of Melacci et al., with the worst case."""
    manifest = runs[0].manifest
    series = [_Series(AT_ZERO, runs, measures.clean_accuracy)]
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
    return _table("", manifest.rows, series)


def side_by_side(study: Study, eps: float) -> Table:
    """At an infinite ε, of the median distances."""
    style = _PERCENT
    certified: _Measure = partial(measures.certified, eps=eps)
    shown: dict[str, _Measure] = {"Clean": measures.clean_accuracy}
    shown |= {"Rejected": measures.clean_rejection}
    shown |= {"Worst case": partial(measures.worst_case, eps=eps)}
    if eps == math.inf:
        style, certified = ".4g", partial(measures.median, attack=CERTIFIED)
        shown = {"Worst case": partial(measures.median, attack=WORST_CASE)}

    def line(entry: Entry) -> Line:
        (run, *repeats), span = entry.variant.runs, ""
        if not repeats and not math.isnan(shown["Worst case"](run, entry.row)):
            ends = measures.interval(run, entry.row, eps)
            span = "–".join(f"{end:{style}}".replace("inf", "∞") for end in ends)
        figures = [mean_figure(entry.over_runs(of), style) for of in shown.values()]
        lower = mean_figure(entry.over_runs(certified), style)
        return Line(entry.title, [*figures, Figure(span), lower])

    groups = [[line(e) for e in study.entries if e.variant is own] for own in study.variants]
    titles = *shown, "95% CI", "Certified"
    columns = [Column(title, aside=title in ("Clean", "Rejected")) for title in titles]
    return Table("", columns, groups, leads=True)


def _table(title: str, rows: list[RowInfo], series: list[_Series]) -> Table:
    groups = [
        [Line(row.title, [one.figure(row) for one in series]) for row in group]
        for group in row_groups(rows)
    ]
    return Table(title, [one.column for one in series], groups)
