"""Builds the tables of one run or of several, after Tables 3 to 6 of Melacci et al.

`runs` are always repeats of one another. With several, a figure is a mean ± its deviation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf, isnan

import numpy as np

from ..evidence.cells import OK, OPEN, Key, certified_key, clean_key, headline_key
from ..evidence.manifest import CERTIFIED, CLEAN, NO_DEFENSE, WORST_CASE, Manifest, RowInfo
from ..search.judge.verdict import OUTCOMES
from .bounds import Bounds, bounds_of, mean_text
from .caption import (
    DEVIATION,
    WHAT_COUNTS,
    comparison_caption,
    intervals_sentence,
    missing_figures,
    run_caption,
    short_caption,
)
from .corruption_tables import corruption_tables
from .finished_run import Run
from .marks import bold_by_defense, bold_by_group, legend, marked
from .paired_tests import paired_tables
from .rejection_tables import rejection_tables
from .run_groups import REJECT_RATE, Study
from .table import (
    AT_ZERO,
    THREAT_TITLES,
    Column,
    Figure,
    Line,
    Report,
    Table,
    interval_titles,
    lines_of,
    over_radii,
    row_groups,
    table_threat,
)


def run_report(run: Run) -> Report:
    manifest = run.manifest
    metrics = {"accuracy": "Accuracy"}
    if not manifest.exclusive:
        metrics = {"accuracy": "All main labels right", "f1_main": "F1Main"}
        if len(manifest.main) < len(manifest.labels):
            metrics["f1"] = "Macro-F1"
    tables = []
    for metric, name in metrics.items():
        if _attack_columns(metric, manifest):
            tables += over_radii(f"{name} (%)", partial(_attack_table, [run], metric), manifest)
    if manifest.eps:
        tables.append(_outcome_table(run) if len(manifest.eps) == 1 else _sweep_table(run))
    if manifest.has_curve:
        tables.append(_distance_table(run))
    tables += rejection_tables([run])
    tables += paired_tables(run.paired_tests, manifest)
    tables += corruption_tables([run])
    remarks = [*missing_figures(run), *map(str, run.diagnostics)]
    return Report(captioned(tables, [run]), run_caption(run), remarks)


def comparison_report(study: Study) -> Report:
    manifest = study.manifest
    tables = over_radii("Worst case (%)", partial(side_by_side, study), manifest)
    if any(run.manifest.has_curve for run in study.runs):
        tables.append(replace(side_by_side(study, inf), title=_distance_title(manifest)))
    tables = captioned(tables, study.runs)
    for variant in study.repeated:
        own = over_radii("Accuracy (%)", partial(_attack_table, variant.runs, "accuracy"), manifest)
        own += rejection_tables(variant.runs)
        own += paired_tables(variant.paired_tests, variant.runs[0].manifest, variant.over)
        own += corruption_tables(variant.runs)
        # The reject rate does not touch the undefended models.
        if variant is study.repeated[0] or study.differences != [REJECT_RATE]:
            own.append(clean_table(variant.runs))
        tables += [t.from_run(study.prefix(variant)) for t in captioned(own, variant.runs)]
    missing = dict.fromkeys(remark for run in study.runs for remark in missing_figures(run))
    return Report(tables, comparison_caption(study), list(missing))


def captioned(tables: list[Table], runs: Sequence[Run]) -> list[Table]:
    """Adds the task to each table's label, and the samples, budget and seeds to its note."""
    task, setting = runs[0].manifest.protocol["task"], short_caption(runs)

    def note(table: Table) -> str:
        deviates = any("±" in figure.text for line in table.lines for figure in line.figures)
        return " ".join(filter(None, [setting, DEVIATION if deviates else "", table.note]))

    return [replace(t, label=f"{task}-{t.label}", note=note(t)) for t in tables]


def clean_table(runs: Sequence[Run]) -> Table:
    """Tables 3 and 4: the undefended models on clean test data."""
    manifest = runs[0].manifest
    main, title = ("accuracy", "AccMain (%)") if manifest.exclusive else ("f1_main", "F1Main (%)")
    columns = [Column("F1 (%)"), Column(title)]
    has_rules = manifest.protocol["rules"] is not None
    if has_rules:
        columns.append(Column("Constraint loss φ"))

    def texts(row: RowInfo) -> list[str]:
        shown = [mean_text([run.value(clean_key(row), m) for run in runs]) for m in ("f1", main)]
        if has_rules:
            shown.append(mean_text([run.clean_constraint_loss(row) for run in runs], ".4f"))
        return shown

    rows = [row for row in manifest.rows if row.defense == NO_DEFENSE]
    groups = lines_of(rows, lambda row: list(map(Figure, texts(row))))
    return Table("Clean test data, without a defence", columns, groups, label="clean")


def side_by_side(study: Study, eps: float) -> Table:
    """The worst case of each row of each variant. At an infinite ε, the median distances."""
    over = study.repeated[0].over if study.repeated else ""
    columns = [Column(title) for title in ("Worst case", *interval_titles(over), "Certified")]
    if eps < inf:
        columns[:0] = Column("Clean", aside=True), Column("Rejected", aside=True)

    def line(bounds: Bounds) -> Line:
        entry, runs = bounds.entry, bounds.entry.variant.runs
        intervals = [bounds.over_runs, bounds.interval] if over else [bounds.interval]
        figures = [
            _worst_case(bounds.upper_text, runs, entry.row, eps),
            *map(Figure, [*map(bounds.range_text, intervals), bounds.lower_text]),
        ]
        if eps < inf:
            rejected = [run.clean_rejection(entry.row) for run in runs]
            figures[:0] = [
                Figure(mean_text(v)) for v in (entry.values(clean_key(entry.row)), rejected)
            ]
        return Line(entry.title, figures)

    every = bounds_of(study, eps)
    groups = [[line(b) for b in every if b.entry.variant is own] for own in study.variants]
    table = _worst_case_table("", columns, groups, study.manifest, eps)
    note = f"{table.note} {intervals_sentence(over)}" if over else table.note
    return replace(table, label=f"{table.label}-{over or 'runs'}", note=note)


def _attack_columns(metric: str, manifest: Manifest) -> dict[tuple[str, str], Column]:
    """By threat and attack. A minimal attack has no F1, and any other no median."""
    return {
        (threat, attack.name): Column(attack.title, group)
        for threat, group in THREAT_TITLES.items()
        for attack in manifest.attacks
        if threat in attack.threats and attack.column
        if metric == "accuracy" or attack.minimal == (metric == "median")
    }


def _attack_table(runs: Sequence[Run], metric: str, eps: float) -> Table:
    """Tables 5 and 6, with the worst case."""
    manifest = runs[0].manifest
    columns = {("none", CLEAN, 0.0): AT_ZERO}
    columns |= {(*key, eps): column for key, column in _attack_columns(metric, manifest).items()}
    if metric == "accuracy":
        columns["all", WORST_CASE, eps] = Column("Worst case")
        if manifest.certifiers:
            columns["all", CERTIFIED, eps] = Column("Certified")

    def figure(row: RowInfo, group: list[RowInfo], column: tuple[str, str, float]) -> Figure:
        def rounded(of: RowInfo) -> float:
            key = Key(of.model, of.defense, *column)
            return round(float(np.mean([run.value(key, metric) for run in runs])), 1)

        key = Key(row.model, row.defense, *column)
        text = _percent(runs[0], key, metric)
        if len(runs) > 1:
            text = mean_text([run.value(key, metric) for run in runs])
        return (
            Figure(text)
            if key.attack == CLEAN
            else marked(text, row, manifest.rows, rounded, group)
        )

    groups = [
        [Line(row.title, [figure(row, group, column) for column in columns]) for row in group]
        for group in row_groups(manifest.rows)
    ]
    notes = [legend(bold_by_group(manifest.rows), manifest.rows)]
    if any(row.rejects for row in manifest.rows):
        notes.insert(0, "A rejection is an error at ε = 0 and safe under an attack.")
    label = f"attacks-{metric}" + ("-mean" if len(runs) > 1 else "")
    return Table(
        "", list(columns.values()), groups, label=label, note=" ".join(filter(None, notes))
    )


def _outcome_table(run: Run) -> Table:
    """The clean and the worst-case accuracy at the only ε, with the count of each outcome."""
    manifest, (eps,) = run.manifest, run.manifest.eps
    parts = ("%", "95% CI", *OUTCOMES)
    columns = [Column(part, "Clean", aside=True) for part in parts]
    columns += [Column(part, "Worst case") for part in parts]
    if manifest.certifiers:
        # In the worst case's group, so that a narrow terminal keeps both bounds together.
        columns += [Column("certified %", "Worst case"), Column(OPEN, "Worst case")]

    def outcomes(key: Key) -> list[str]:
        line = run.lines[key]
        if line["status"] != OK:
            return [line["status"]] + [""] * (len(parts) - 1)
        interval = f"{line['ci_low']:.1f}–{line['ci_high']:.1f}"
        return [_percent(run, key), interval, *(f"{line[name]:.0f}" for name in OUTCOMES)]

    def figures(row: RowInfo) -> list[Figure]:
        worst, *shown = outcomes(headline_key(row, eps))
        if manifest.certifiers:
            key = certified_key(row, eps)
            undecided = run.value(key, "samples") - sum(run.value(key, name) for name in OUTCOMES)
            shown += [_percent(run, key), "" if isnan(undecided) else f"{undecided:.0f}"]
        clean = map(Figure, outcomes(clean_key(row)))
        return [*clean, _worst_case(worst, [run], row, eps), *map(Figure, shown)]

    title = f"Worst case (%), {table_threat(manifest, eps)}"
    return _worst_case_table(title, columns, lines_of(manifest.rows, figures), manifest, eps)


def _sweep_table(run: Run) -> Table:
    manifest, keys = run.manifest, {"Worst case": headline_key}
    if manifest.certifiers:
        keys["Certified"] = certified_key
    columns = [Column("Clean", aside=True)]
    columns += [Column(manifest.radius_text(eps), group) for group in keys for eps in manifest.eps]

    def figure(row: RowInfo, key: Key) -> Figure:
        text = _percent(run, key)
        return _worst_case(text, [run], row, key.eps) if key.attack == WORST_CASE else Figure(text)

    def figures(row: RowInfo) -> list[Figure]:
        shown = [clean_key(row), *(key(row, eps) for key in keys.values() for eps in manifest.eps)]
        return [figure(row, key) for key in shown]

    title = f"Worst case (%) at each ε, {table_threat(manifest)}"
    groups = lines_of(manifest.rows, figures)
    return _worst_case_table(title, columns, groups, manifest, manifest.eps[0])


def _distance_table(run: Run) -> Table:
    manifest, text = run.manifest, run.manifest.radius_text
    attacks = _attack_columns("median", manifest)
    columns = [Column("Clean %", aside=True), *attacks.values()]
    columns += [Column(part, "Worst case") for part in ("median", "95% CI", "none found")]
    if manifest.certifiers:
        columns.append(Column("certified median", "Worst case"))

    def median(key: Key) -> str:
        line = run.lines[key]
        return text(line["median"]) if line["status"] == OK else line["status"]

    def figures(row: RowInfo) -> list[Figure]:
        before, worst = [_percent(run, clean_key(row))], run.lines[headline_key(row, inf)]
        before += [median(Key(row.model, row.defense, *attack, inf)) for attack in attacks]
        after = ["", ""]
        if worst["status"] == OK:
            ends = text(worst["median_low"]), text(worst["median_high"])
            after = ["–".join(ends), f"{worst['correct']:.0f}"]
        if manifest.certifiers:
            after.append(median(certified_key(row, inf)))
        own = _worst_case(median(headline_key(row, inf)), [run], row, inf)
        return [*map(Figure, before), own, *map(Figure, after)]

    groups = lines_of(manifest.rows, figures)
    return _worst_case_table(_distance_title(manifest), columns, groups, manifest, inf)


def _distance_title(manifest: Manifest) -> str:
    return f"Median distance to an evasion, {table_threat(manifest)}"


def _worst_case(text: str, runs: Sequence[Run], row: RowInfo, eps: float) -> Figure:
    """The row's worst case, or its median distance, marked against the other rows'."""
    column, style = ("accuracy", ".1f") if eps < inf else ("median", ".4g")

    def rounded(of: RowInfo) -> float:
        mean = np.mean([run.value(headline_key(of, eps), column) for run in runs])
        return float(f"{mean:{style}}")

    return marked(text, row, runs[0].manifest.rows, rounded)


def _worst_case_table(
    title: str, columns: list[Column], groups: list[list[Line]], manifest: Manifest, eps: float
) -> Table:
    label, meaning = "worst-case", WHAT_COUNTS
    if eps == inf:
        label, meaning = "distance", "A sample that is wrong or rejected when clean counts as 0."
    note = f"{meaning} {legend(bold_by_defense(manifest.rows), manifest.rows)}".strip()
    return Table(title, columns, groups, leads=True, label=label, note=note)


def _percent(run: Run, key: Key, metric: str = "accuracy") -> str:
    """One run's figure, or else the status that says why it has none."""
    status, value = run.lines[key]["status"], run.value(key, metric)
    if status != OK:
        return status
    bound = "≤" if run.lines[key]["note"] else ""  # its attack was cut short
    return bound + ("100" if value == 100 else mean_text([value]))
