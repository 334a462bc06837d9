"""Lays a summary out like the paper's Tables 5 and 6, with the worst case and the distances."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf

import pandas as pd

from ..evidence.cells import (
    ERROR,
    NOT_APPLICABLE,
    OK,
    OPEN,
    Cell,
    Key,
    certified_key,
    clean_key,
    headline_key,
)
from ..evidence.diagnostics import Diagnostic
from ..evidence.manifest import CERTIFIED, CLEAN, WORST_CASE, Manifest, RowInfo
from ..search.judge.verdict import OUTCOMES
from .caption import caption_of, missing_figures
from .paired_tests import paired_tables
from .table import (
    AT_ZERO,
    THREAT_TITLES,
    Column,
    Figure,
    Line,
    Report,
    Table,
    over_radii,
    rivals_of,
    row_groups,
    threat_text,
)

Lines = dict[Key, pd.Series]


def report_of(
    summary: pd.DataFrame,
    cells: dict[Key, Cell],
    diagnostics: tuple[Diagnostic, ...],
    manifest: Manifest,
) -> Report:
    lines = {Key(*(line[name] for name in Key._fields)): line for _, line in summary.iterrows()}
    metrics = {"accuracy": "Accuracy"}
    if not manifest.exclusive:
        metrics = {"accuracy": "All main labels right", "f1_main": "F1Main"}
        metrics |= {"f1": "Macro-F1"} if len(manifest.main) < len(manifest.labels) else {}
    tables = []
    for metric, name in metrics.items():
        if _attack_columns(metric, manifest):
            table_at = partial(_attack_table, metric, lines, manifest)
            tables += over_radii(f"{name} (%)", table_at, manifest)
    if manifest.eps:
        headline = _headline_table if len(manifest.eps) == 1 else _sweep_table
        tables.append(headline(lines, manifest))
    if manifest.has_curve:
        tables.append(_distance_table(lines, manifest))
    tables += paired_tables(cells, manifest)
    remarks = [*missing_figures(cells, manifest), *map(str, diagnostics)]
    return Report(tables, caption_of(summary, manifest), remarks)


def _attack_columns(metric: str, manifest: Manifest) -> dict[tuple[str, str], Column]:
    """By threat and attack. A minimal attack has no F1, and any other no median."""
    return {
        (threat, attack.name): Column(attack.title, group)
        for threat, group in THREAT_TITLES.items()
        for attack in manifest.attacks
        if threat in attack.threats and attack.column
        if metric == "accuracy" or attack.minimal == (metric == "median")
    }


def _attack_table(metric: str, lines: Lines, manifest: Manifest, eps: float) -> Table:
    columns = {("none", CLEAN, 0.0): AT_ZERO}
    columns |= {(*key, eps): column for key, column in _attack_columns(metric, manifest).items()}
    if metric == "accuracy":
        columns["all", WORST_CASE, eps] = Column("Worst case")
        if manifest.certifiers:
            columns["all", CERTIFIED, eps] = Column("Certified")

    def value(row: RowInfo, column: tuple[str, str, float]) -> float:
        return round(float(lines[Key(row.model, row.defense, *column)][metric]), 1)

    def figure(row: RowInfo, group: list[RowInfo], column: tuple[str, str, float]) -> Figure:
        own = value(row, column)
        plain = Figure(_number(lines[Key(row.model, row.defense, *column)], metric))
        if pd.isna(own) or column[1] == CLEAN:
            return plain
        rivals = [value(other, column) for other in rivals_of(row, manifest.rows)]
        return replace(
            plain,
            bold=len(group) > 1 and not any(value(other, column) > own for other in group),
            starred=bool(rivals) and all(own > other for other in rivals),
        )

    groups = [
        [Line(row.title, [figure(row, group, column) for column in columns]) for row in group]
        for group in row_groups(manifest.rows)
    ]
    return Table("", list(columns.values()), groups)


def _headline_table(lines: Lines, manifest: Manifest) -> Table:
    (eps,), parts = manifest.eps, ("%", "95% CI", *OUTCOMES)
    columns = [Column(part, "Clean", aside=True) for part in parts]
    columns += [Column(part, "Worst case") for part in parts]

    def figures(line: pd.Series) -> list[Figure]:
        if line["status"] != OK:
            return [Figure(line["status"]), *[Figure("")] * (len(parts) - 1)]
        texts = [_number(line, "accuracy"), f"{line['ci_low']:.1f}–{line['ci_high']:.1f}"]
        return [Figure(text) for text in (*texts, *(f"{line[p]:.0f}" for p in OUTCOMES))]

    def figures_of(row: RowInfo) -> list[Figure]:
        shown = figures(lines[clean_key(row)]) + figures(lines[headline_key(row, eps)])
        if manifest.certifiers:
            line = lines[certified_key(row, eps)]
            undecided = line["samples"] - sum(line[outcome] for outcome in OUTCOMES)
            shown += [
                Figure(_number(line, "accuracy")),
                Figure(f"{undecided:.0f}" * (line["status"] == OK)),
            ]
        return shown

    # In the worst case's group, so that a narrow terminal keeps the bracket together.
    columns += [Column(part, "Worst case") for part in ("certified %", OPEN) if manifest.certifiers]
    return _leading(f"Worst case (%), {threat_text(manifest, eps)}", columns, figures_of, manifest)


def _sweep_table(lines: Lines, manifest: Manifest) -> Table:
    keys = {"Worst case": headline_key} | (
        {"Certified": certified_key} if manifest.certifiers else {}
    )
    columns = [Column("Clean", aside=True)]
    columns += [Column(manifest.radius_text(eps), group) for group in keys for eps in manifest.eps]

    def figures_of(row: RowInfo) -> list[Figure]:
        shown = [clean_key(row), *(key(row, eps) for key in keys.values() for eps in manifest.eps)]
        return [Figure(_number(lines[key], "accuracy")) for key in shown]

    title = f"Worst case (%) at each ε, {threat_text(manifest)}"
    return _leading(title, columns, figures_of, manifest)


def _distance_table(lines: Lines, manifest: Manifest) -> Table:
    attacks, text = _attack_columns("median", manifest), manifest.radius_text
    parts = ["median", "95% CI", "none found", *["certified median"] * bool(manifest.certifiers)]
    columns = [Column("Clean %", aside=True), *attacks.values()]
    columns += [Column(part, "Worst case") for part in parts]

    def median(key: Key) -> str:
        return text(lines[key]["median"]) if lines[key]["status"] == OK else lines[key]["status"]

    def figures_of(row: RowInfo) -> list[Figure]:
        texts, worst = [_number(lines[clean_key(row)], "accuracy")], lines[headline_key(row, inf)]
        texts += [median(Key(row.model, row.defense, *attack, inf)) for attack in attacks]
        texts += [median(headline_key(row, inf)), "", ""]
        if worst["status"] == OK:
            ends = text(worst["median_low"]), text(worst["median_high"])
            texts[-2:] = "–".join(ends), f"{worst['correct']:.0f}"
        if manifest.certifiers:
            texts.append(median(certified_key(row, inf)))
        return list(map(Figure, texts))

    title = f"Median distance to an evasion, {threat_text(manifest)}"
    return _leading(title, columns, figures_of, manifest)


def _leading(
    title: str, columns: list[Column], figures_of: Callable[[RowInfo], list[Figure]],
    manifest: Manifest,
) -> Table:  # fmt: skip
    groups = [[Line(r.title, figures_of(r)) for r in rows] for rows in row_groups(manifest.rows)]
    return Table(title, columns, groups, leads=True)


def _number(line: pd.Series, metric: str) -> str:
    if line["status"] != OK or pd.isna(line[metric]):
        return ERROR if line["status"] == ERROR else NOT_APPLICABLE
    # 99.96 is not shown as 100.
    return "100" if line[metric] == 100 else f"{min(line[metric], 99.9):.1f}"
