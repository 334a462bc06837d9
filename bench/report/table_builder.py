"""Builds the tables of one run or of several, after Tables 3 to 6 of Melacci et al.

`runs` are always repeats of one another. With several, a figure is a mean ± its deviation.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf, isnan

from ..evidence.cells import OK, OPEN, Key, certified_key, clean_key, headline_key
from ..evidence.manifest import CERTIFIED, CLEAN, NO_DEFENSE, WORST_CASE, Manifest, RowInfo
from ..search.judge.verdict import OUTCOMES
from .bounds import Bounds, bounds_of, mean_text
from .caption import comparison_caption, missing_figures, run_caption
from .finished_run import Run
from .paired_tests import paired_tables
from .run_groups import REJECT_RATE, Study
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
    tables += paired_tables(run.cells, manifest)
    remarks = [*missing_figures(run), *map(str, run.diagnostics)]
    return Report(tables, run_caption(run), remarks)


def comparison_report(study: Study) -> Report:
    manifest = study.manifest
    tables = over_radii("Worst case (%)", partial(side_by_side, study), manifest)
    if any(run.manifest.has_curve for run in study.runs):
        tables.append(replace(side_by_side(study, inf), title=_distance_title(manifest)))
    for variant in study.repeated:
        own = over_radii("Accuracy (%)", partial(_attack_table, variant.runs, "accuracy"), manifest)
        # The reject rate does not touch the undefended models.
        if variant is study.repeated[0] or study.differences != [REJECT_RATE]:
            own.append(clean_table(variant.runs))
        tables += [replace(table, title=study.prefix(variant) + table.title) for table in own]
    missing = dict.fromkeys(remark for run in study.runs for remark in missing_figures(run))
    return Report(tables, comparison_caption(study), list(missing))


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
    return _table("Clean test data, without a defence", columns, rows, texts, leads=False)


def side_by_side(study: Study, eps: float) -> Table:
    """The worst case of each row of each variant. At an infinite ε, the median distances."""
    columns = [Column(title) for title in ("Worst case", "95% CI", "Certified")]
    if eps < inf:
        columns[:0] = Column("Clean", aside=True), Column("Rejected", aside=True)

    def line(bounds: Bounds) -> Line:
        entry = bounds.entry
        texts = [bounds.upper_text, bounds.interval_text, bounds.lower_text]
        if eps < inf:
            rejected = [run.clean_rejection(entry.row) for run in entry.variant.runs]
            texts[:0] = mean_text(entry.values(clean_key(entry.row))), mean_text(rejected)
        return Line(entry.title, list(map(Figure, texts)))

    every = bounds_of(study, eps)
    groups = [[line(b) for b in every if b.entry.variant is own] for own in study.variants]
    return Table("", columns, groups, leads=True)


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
    """Tables 5 and 6, with the worst case. Only a single run's figures are bold or starred."""
    manifest = runs[0].manifest
    columns = {("none", CLEAN, 0.0): AT_ZERO}
    columns |= {(*key, eps): column for key, column in _attack_columns(metric, manifest).items()}
    if metric == "accuracy":
        columns["all", WORST_CASE, eps] = Column("Worst case")
        if manifest.certifiers:
            columns["all", CERTIFIED, eps] = Column("Certified")

    def figure(row: RowInfo, group: list[RowInfo], column: tuple[str, str, float]) -> Figure:
        def rounded(of: RowInfo) -> float:
            return round(runs[0].value(Key(of.model, of.defense, *column), metric), 1)

        key, own = Key(row.model, row.defense, *column), rounded(row)
        if len(runs) > 1:
            return Figure(mean_text([run.value(key, metric) for run in runs]))
        if isnan(own) or key.attack == CLEAN:
            return Figure(_percent(runs[0], key, metric))
        rivals = rivals_of(row, manifest.rows)
        return Figure(
            _percent(runs[0], key, metric),
            bold=len(group) > 1 and not any(rounded(other) > own for other in group),
            starred=bool(rivals) and all(own > rounded(other) for other in rivals),
        )

    groups = [
        [Line(row.title, [figure(row, group, column) for column in columns]) for row in group]
        for group in row_groups(manifest.rows)
    ]
    return Table("", list(columns.values()), groups)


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

    def texts(row: RowInfo) -> list[str]:
        shown = outcomes(clean_key(row)) + outcomes(headline_key(row, eps))
        if manifest.certifiers:
            key = certified_key(row, eps)
            undecided = run.value(key, "samples") - sum(run.value(key, name) for name in OUTCOMES)
            shown += [_percent(run, key), "" if isnan(undecided) else f"{undecided:.0f}"]
        return shown

    return _table(f"Worst case (%), {threat_text(manifest, eps)}", columns, manifest.rows, texts)


def _sweep_table(run: Run) -> Table:
    manifest, keys = run.manifest, {"Worst case": headline_key}
    if manifest.certifiers:
        keys["Certified"] = certified_key
    columns = [Column("Clean", aside=True)]
    columns += [Column(manifest.radius_text(eps), group) for group in keys for eps in manifest.eps]

    def texts(row: RowInfo) -> list[str]:
        shown = [clean_key(row), *(key(row, eps) for key in keys.values() for eps in manifest.eps)]
        return [_percent(run, key) for key in shown]

    title = f"Worst case (%) at each ε, {threat_text(manifest)}"
    return _table(title, columns, manifest.rows, texts)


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

    def texts(row: RowInfo) -> list[str]:
        shown, worst = [_percent(run, clean_key(row))], run.lines[headline_key(row, inf)]
        shown += [median(Key(row.model, row.defense, *attack, inf)) for attack in attacks]
        shown += [median(headline_key(row, inf)), "", ""]
        if worst["status"] == OK:
            ends = text(worst["median_low"]), text(worst["median_high"])
            shown[-2:] = "–".join(ends), f"{worst['correct']:.0f}"
        if manifest.certifiers:
            shown.append(median(certified_key(row, inf)))
        return shown

    return _table(_distance_title(manifest), columns, manifest.rows, texts)


def _distance_title(manifest: Manifest) -> str:
    return f"Median distance to an evasion, {threat_text(manifest)}"


def _table(
    title: str,
    columns: list[Column],
    rows: list[RowInfo],
    texts: Callable[[RowInfo], list[str]],
    leads: bool = True,
) -> Table:
    groups = [
        [Line(row.title, list(map(Figure, texts(row)))) for row in group]
        for group in row_groups(rows)
    ]
    return Table(title, columns, groups, leads)


def _percent(run: Run, key: Key, metric: str = "accuracy") -> str:
    """One run's figure, or else the status that says why it has none."""
    status, value = run.lines[key]["status"], run.value(key, metric)
    if status != OK:
        return status
    return "100" if value == 100 else mean_text([value])
