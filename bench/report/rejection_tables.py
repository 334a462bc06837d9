"""The tables on what rejection costs: `answered`, and accuracy at fixed true-positive rates.

`runs` are repeats of one another. With several, a figure is a mean ± its deviation.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..evidence.cells import OK, answered_key, clean_key, headline_key
from ..evidence.detection import TRUE_POSITIVE_RATES
from ..evidence.manifest import Manifest, RowInfo
from .bounds import mean_text
from .finished_run import Run
from .marks import bold_by_defense, legend, marked
from .table import Column, Figure, Table, lines_of, over_radii

_AT_FIXED_RATES = (
    "At a true-positive rate (TPR), the threshold is moved to accept that share of the clean test "
    "samples that are classified right. AUC is the detector's, against the least suspected wrong "
    "answer of each sample."
)


def rejection_sentences(runs: Sequence[Run]) -> list[str]:
    """For a caption that stands under all tables."""
    manifest = runs[0].manifest
    sentences = [] if manifest.answer_within is None else [_answered_sentence(manifest)]
    if any(run.detectors for run in runs):
        sentences.append(_AT_FIXED_RATES)
    seeking = {attack.name for attack in manifest.attacks if attack.goal == "least-margin"}
    titles = {(row.model, row.defense): row.title for row in manifest.rows}
    return sentences + [
        f"{titles[skip.model, skip.defense]} has no ROC curve: {skip.reason}."
        for skip in manifest.skipped
        if skip.attack in seeking
    ]


def _answered_sentence(manifest: Manifest) -> str:
    within = f"{manifest.answer_within:g}ε"
    return f"Answered samples hold in the worst case, and no input within {within} was rejected."


def rejection_tables(runs: Sequence[Run]) -> list[Table]:
    manifest, tables = runs[0].manifest, []
    if manifest.answer_within is not None:
        tables += over_radii("The cost of rejection (%)", partial(_answered, runs), manifest)
    if any(run.detectors for run in runs):
        name = "At fixed true-positive rates (%)"
        tables += over_radii(name, partial(_at_fixed_rates, runs), manifest)
    return tables


def _answered(runs: Sequence[Run], eps: float) -> Table:
    manifest, rows = runs[0].manifest, runs[0].manifest.rows
    columns = [Column("Clean", aside=True), Column("Worst case"), Column("Answered")]

    def answered(row: RowInfo) -> list[float]:
        return [run.value(answered_key(row, eps)) for run in runs]

    def figures(row: RowInfo) -> list[Figure]:
        keys = clean_key(row), headline_key(row, eps)
        shown = [Figure(mean_text([run.value(key) for run in runs])) for key in keys]
        shown.append(marked(mean_text(answered(row)), row, rows, lambda of: _mean(answered(of))))
        line = runs[0].lines[answered_key(row, eps)]
        if len(runs) == 1 and line["status"] == OK:
            return [*shown, Figure(f"{line['ci_low']:.1f}–{line['ci_high']:.1f}")]
        return [*shown, Figure("")]

    groups = lines_of(rows, figures)
    note = f"{_answered_sentence(manifest)} {legend(bold_by_defense(rows), rows)}".strip()
    return Table("", [*columns, Column("95% CI")], groups, label="answered", note=note)


def _at_fixed_rates(runs: Sequence[Run], eps: float) -> Table:
    names = {(one.row.model, one.row.defense) for run in runs for one in run.detectors}
    rows = [row for row in runs[0].manifest.rows if (row.model, row.defense) in names]
    tables = [run.detection.set_index(["model", "defense", "eps", "tpr"]) for run in runs]

    def values(row: RowInfo, rate: float, column: str) -> list[float]:
        return [table[column].get((row.model, row.defense, eps, rate), np.nan) for table in tables]

    def worst_case(row: RowInfo, rate: float) -> Figure:
        def mean(of: RowInfo) -> float:
            return _mean(values(of, rate, "accuracy"))

        peers = [other for other in rows if other.model == row.model]
        return marked(mean_text(values(row, rate, "accuracy")), row, rows, mean, peers)

    def figures(row: RowInfo) -> list[Figure]:
        shown = []
        for rate in TRUE_POSITIVE_RATES:
            shown += [Figure(mean_text(values(row, rate, "clean"))), worst_case(row, rate)]
        return [*shown, Figure(mean_text(values(row, TRUE_POSITIVE_RATES[0], "auc"), ".3f"))]

    columns = [
        Column(title, f"TPR {100 * rate:g}%")
        for rate in TRUE_POSITIVE_RATES
        for title in ("Clean", "Worst case")
    ]
    groups = lines_of(rows, figures)
    bold = "the best defence of each model" if len(rows) > len({r.model for r in rows}) else ""
    note = f"{_AT_FIXED_RATES} {legend(bold, rows)}".strip()
    return Table("", [*columns, Column("AUC")], groups, label="tpr", note=note)


def _mean(values: list[float]) -> float:
    """As shown."""
    return round(float(np.mean(values)), 1)
