"""Lays a summary out like the paper's Tables 5 and 6, for any output format."""

from dataclasses import dataclass, replace
from itertools import groupby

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
from ..evidence.manifest import CERTIFIED, CLEAN, NO_DEFENSE, WORST_CASE, Manifest, RowInfo
from ..threat.judge import OUTCOMES

THREAT_TITLES = {"white-box": "White-box", "transfer": "Black-box transfer"}


@dataclass(frozen=True)
class Column:
    title: str
    group: str = ""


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


@dataclass(frozen=True)
class Report:
    tables: list[Table]
    caption: str
    remarks: list[str]
    """Errors, the reasons for n/a, and diagnostics: one line each."""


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
    for eps in manifest.eps:
        threat = threat_text(manifest, eps)
        if any(attack.column and attack.threats for attack in manifest.attacks):
            tables += [
                _attack_table(f"{name} (%), {threat}", metric, eps, lines, manifest)
                for metric, name in metrics.items()
            ]
        tables.append(_headline_table(f"Worst case (%), {threat}", eps, lines, manifest))
    remarks = [*_missing_figures(cells, manifest), *map(str, diagnostics)]
    return Report(tables, _caption(summary, manifest), remarks)


def threat_text(manifest: Manifest, eps: float) -> str:
    return f"{manifest.norm.title}, ε = {eps:.4g}"


def _row_groups(manifest: Manifest) -> list[list[RowInfo]]:
    return [list(rows) for _, rows in groupby(manifest.rows, lambda r: (r.family, r.defense))]


def _attack_table(
    title: str, metric: str, eps: float, lines: dict[Key, pd.Series], manifest: Manifest
) -> Table:
    columns = {("none", CLEAN, 0.0): Column("ε = 0")}
    for threat, group in THREAT_TITLES.items():
        for attack in manifest.attacks:
            if threat in attack.threats and attack.column:
                columns[threat, attack.name, eps] = Column(attack.title, group)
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
        rival = (row.family, row.rival)
        rivals = [value(r, column) for r in manifest.rows if (r.family, r.defense) == rival]
        return replace(
            plain,
            bold=len(group) > 1 and not any(value(other, column) > own for other in group),
            starred=bool(rivals) and all(own > other for other in rivals),
        )

    groups = [
        [Line(row.title, [figure(row, group, column) for column in columns]) for row in group]
        for group in _row_groups(manifest)
    ]
    return Table(title, list(columns.values()), groups)


def _headline_table(
    title: str, eps: float, lines: dict[Key, pd.Series], manifest: Manifest
) -> Table:
    parts = ("%", "95% CI", *OUTCOMES)
    columns = [Column(part, group) for group in ("Clean", "Worst case") for part in parts]

    def figures(line: pd.Series) -> list[Figure]:
        if line["status"] != OK:
            return [Figure(line["status"]), *[Figure("")] * (len(parts) - 1)]
        texts = [_number(line, "accuracy"), f"{line['ci_low']:.1f}–{line['ci_high']:.1f}"]
        return [Figure(text) for text in (*texts, *(f"{line[p]:.0f}" for p in OUTCOMES))]

    def line_of(row: RowInfo) -> Line:
        shown = figures(lines[clean_key(row)]) + figures(lines[headline_key(row, eps)])
        if manifest.certifiers:
            line = lines[certified_key(row, eps)]
            undecided = line["samples"] - sum(line[outcome] for outcome in OUTCOMES)
            shown += [
                Figure(_number(line, "accuracy")),
                Figure(f"{undecided:.0f}" * (line["status"] == OK)),
            ]
        return Line(row.title, shown)

    # In the worst case's group, so that a narrow terminal keeps the bracket together.
    columns += [Column(part, "Worst case") for part in ("certified %", OPEN) if manifest.certifiers]
    groups = [list(map(line_of, group)) for group in _row_groups(manifest)]
    return Table(title, columns, groups)


def _number(line: pd.Series, metric: str) -> str:
    if line["status"] != OK or pd.isna(line[metric]):
        return ERROR if line["status"] == ERROR else NOT_APPLICABLE
    # 99.96 is not shown as 100.
    return "100" if line[metric] == 100 else f"{min(line[metric], 99.9):.1f}"


def _missing_figures(cells: dict[Key, Cell], manifest: Manifest) -> list[str]:
    titles = {(row.model, row.defense): row.title for row in manifest.rows}
    causes: dict[tuple[str, str], list[Key]] = {}
    for key, cell in cells.items():
        if cell.status != OK:
            causes.setdefault((cell.status, cell.note.rstrip(".")), []).append(key)
    remarks = []
    for (status, note), keys in sorted(causes.items()):
        rows = dict.fromkeys(titles[key.model, key.defense] for key in keys)
        where = "" if len(rows) == len(titles) else f" on {', '.join(rows)}"
        only_transfer = all(key.threat == "transfer" for key in keys)
        attacks = ", ".join(dict.fromkeys(key.attack for key in keys))
        remarks.append(f"[{status}] {'transferred ' * only_transfer}{attacks}{where}: {note}.")
    return remarks


def _attack_parameters(manifest: Manifest) -> list[str]:
    """These can weaken an attack whatever the budget is called."""
    attacks = {name.lower() for name in (*(a.name for a in manifest.attacks), *manifest.certifiers)}
    return [
        f"{owner}.{name}={value}"
        for owner, values in manifest.settings["params"].items()
        for name, value in values.items()
        if owner.lower() in attacks
    ]


def _caption(summary: pd.DataFrame, manifest: Manifest) -> str:
    protocol = manifest.protocol
    shape = "×".join(map(str, manifest.input_shape))
    source = manifest.settings["data"] if protocol["task"] == "data" else protocol["task"]
    sentences = [
        f"{source or 'Given data'}: {protocol['samples']} test samples of {shape} in {manifest.domain}, "
        f"{protocol['budget']} budget, seed {protocol['seed']}."
    ]
    if protocol["budget"] == "quick":
        sentences.append("At the quick budget every figure is an upper bound.")
    if changed := _attack_parameters(manifest):
        searches = "attacks and certifiers" if manifest.certifiers else "attacks"
        sentences.append(f"The {searches} are set to {', '.join(changed)}.")
    sentences += manifest.notes
    if any(row.defense != NO_DEFENSE for row in manifest.rows):
        sentences.append(
            f"Defences may reject {100 * protocol['reject_rate']:g}% of clean validation data."
        )
    if any(row.rejects or row.defense != NO_DEFENSE for row in manifest.rows):
        sentences.append("A rejection is an error at ε = 0 and safe under an attack.")
    sentences.append("The worst case counts samples that are correct when clean and never evaded.")
    if manifest.certifiers:
        sentences.append(
            "Certified samples cannot be evaded within ε. The true accuracy lies between the two "
            "figures, and the open samples make up the gap."
        )
    if draws := max(row.draws for row in manifest.rows):
        sentences.append(f"A randomised row has expected accuracies, from {draws} draws an input.")
    if any(len(group) > 1 for group in _row_groups(manifest)):
        sentences.append("Bold: the best of its group.")
    defenses = dict.fromkeys(row.defense for row in manifest.rows)
    if rivals := [d for d in defenses if any(row.rival == d for row in manifest.rows)]:
        sentences.append(f"*: it beats every row of its rival ({' against '.join(rivals)}).")
    ends = pd.concat([summary["ci_high"], summary["ci_low"]]) - pd.concat([summary["accuracy"]] * 2)
    if ends.notna().any():
        sentences.append(
            f"95% intervals reach up to ±{ends.abs().max():.1f} points; summary.csv has each."
        )
    return " ".join(sentences)
