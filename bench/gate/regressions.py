"""Decides, figure by figure, whether a run is worse than its baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from ..evidence.cells import ERROR, OK, Cell, Key
from ..evidence.manifest import CERTIFIED, CLEAN, NO_DEFENSE, WORST_CASE, Manifest
from ..evidence.paired_change import Change, widest_gap
from ..report.caption import failure_sentences
from ..report.result import Result
from .attribution import Difference, difference, renamed_models
from .baseline import Baseline, BaselineRow, as_stored
from .floor import Accepted
from .same_protocol import harmless_differences, refuse_incomparable


@dataclass(frozen=True)
class Finding:
    row: str
    figure: str
    change: Change | None = None
    failure: str = ""
    remark: str = ""
    detail: str = ""
    """For a curve whose distances moved: the radius of `change`, and the medians."""


@dataclass(frozen=True)
class Comparison:
    findings: list[Finding]
    notes: list[str]
    """What could not be checked, and why."""
    samples: int
    tolerance: float
    diagnostics: list[Finding]
    """One for each row and each sign that its figures may be too high."""
    warnings: list[str]
    """The text of each such diagnostic that the baseline has not accepted."""

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in (*self.findings, *self.diagnostics) if finding.failure]


def compare(result: Result, baseline: Baseline, tolerance: float) -> Comparison:
    manifest, cells = result.manifest, result.cells
    renamed, accepted = renamed_models(baseline, manifest), accepted_by(baseline, manifest)
    paired = [r.model_copy(update={"model": renamed.get(r.model, r.model)}) for r in baseline.rows]
    baseline = baseline.model_copy(update={"rows": paired})
    refuse_incomparable(baseline, manifest)
    findings: list[Finding] = []
    unchecked: dict[Difference, dict[str, None]] = {}
    known: set[Key] = set()
    for row in baseline.rows:
        before = {cell.key: cell for cell in map(row.cell, row.cells)}
        known |= before.keys()
        for key, then in before.items():
            now = cells.get(key)
            if now is None or now.status != OK:
                findings.append(_absent(key, now))
            elif key.attack == CLEAN:
                findings += _clean(then, now, tolerance)
            elif (key.threat, key.attack) == ("all", CERTIFIED):
                findings.append(_certified(then, now, row, manifest, tolerance))
            else:
                changed = difference(baseline, row, then, manifest)
                has_headline = key._replace(threat="all", attack=WORST_CASE) in before
                change, detail = _change(then, now, tolerance)
                finding = _attacked(key, change, tolerance, changed, has_headline)
                findings.append(replace(finding, detail=detail))
                if changed:
                    unchecked.setdefault(changed, {})[_row_name(key)] = None
    findings += _beyond_baseline(result, known)
    notes = [f"{now} is compared with the baseline's {then}." for then, now in renamed.items()]
    notes += harmless_differences(baseline, manifest)
    notes += failure_sentences([result])
    notes += [
        f"{', '.join(rows)}: {changed.cause}, so {changed.unnoticed} would go unnoticed there."
        for changed, rows in unchecked.items()
    ]
    diagnostics, warnings = _diagnostics(result, accepted)
    return Comparison(findings, notes, baseline.protocol.samples, tolerance, diagnostics, warnings)


def accepted_by(baseline: Baseline, manifest: Manifest) -> Accepted:
    """By the names that the models have in the run."""
    renamed = renamed_models(baseline, manifest)
    return {
        (renamed.get(row.model, row.model), row.defense, code)
        for row in baseline.rows
        for code in row.diagnostics
    }


def _diagnostics(result: Result, accepted: Accepted) -> tuple[list[Finding], list[str]]:
    findings, warnings = [], {}
    for diagnostic in (diagnostic for diagnostic in result.diagnostics if diagnostic.too_high):
        for row in diagnostic.rows:
            failure = remark = ""
            if (*row, diagnostic.code) in accepted:
                remark = "the baseline accepts it"
            else:
                failure = "the figures may be too high"
                warnings[diagnostic.code] = str(diagnostic)
            findings.append(Finding("/".join(row), f"[{diagnostic.code}]", None, failure, remark))
    return findings, list(warnings.values())


def _clean(then: Cell, now: Cell, tolerance: float) -> Iterator[Finding]:
    row = _row_name(then.key)
    accuracy = Change.between(then.credit, now.credit, _noise(then, now))
    failure = "clean accuracy fell" if accuracy.direction(tolerance) < 0 else ""
    yield Finding(row, CLEAN, accuracy, failure)
    rejection = Change.between(then.chances["rejected"], now.chances["rejected"], _noise(then, now))
    if then.key.defense != NO_DEFENSE or rejection.before or rejection.gained:
        failure = "clean rejection rose" if rejection.direction(tolerance) > 0 else ""
        yield Finding(row, "clean rejection", rejection, failure)


def _certified(
    then: Cell, now: Cell, row: BaselineRow, manifest: Manifest, tolerance: float
) -> Finding:
    """Certificates that fail more often would make up for a loss of robustness."""
    change, detail = _change(then, now, tolerance)
    info = next(one for one in manifest.rows if (one.model, one.defense) == then.key[:2])
    before, after = row.failure_probability or 0, info.failure_probability
    failure = "certified accuracy fell" if change.direction(tolerance) < 0 else ""
    if after > before:
        failure = f"the certificates' failure probability rose from {before:g} to {after:g}"
    elif failure and after < before:
        failure += f", at a failure probability of {after:g} and not {before:g}"
    return Finding(_row_name(then.key), _figure_name(then.key), change, failure, detail=detail)


def _attacked(
    key: Key, change: Change, tolerance: float, changed: Difference | None, has_headline: bool
) -> Finding:
    failure = remark = ""
    if change.direction(tolerance) > 0:
        if changed:
            remark = changed.cause
        elif key.threat == "all":
            failure = "the attacks got weaker on unchanged weights"
        else:
            failure = "the attack got weaker on unchanged weights"
    elif change.direction(tolerance) < 0:
        if key.threat == "all":
            failure = f"{key.attack} accuracy fell"
        elif has_headline:
            remark = "the worst case decides"
        elif changed is Difference.SEED:
            remark = changed.cause
        else:
            failure = "accuracy fell, and the baseline has no worst case to go by"
    return Finding(_row_name(key), _figure_name(key), change, failure, remark)


def _change(then: Cell, now: Cell, tolerance: float) -> tuple[Change, str]:
    if then.distances is None or now.distances is None:
        return Change.between(then.credit, now.credit, _noise(then, now)), ""
    distances = as_stored(now.distances)
    change, radius = widest_gap(then.distances, distances, tolerance)
    detail = f"at ε = {radius:.4g}; median {then.median:.4g} → {now.median:.4g}"
    return change, "" if np.array_equal(then.distances, distances) else detail


def _noise(then: Cell, now: Cell) -> float:
    return 2 * float(np.hypot(then.draw_error, now.draw_error))


def _absent(key: Key, cell: Cell | None) -> Finding:
    failure = "missing from the run" if cell is None else f"{cell.status}: {cell.note}"
    return Finding(_row_name(key), _figure_name(key), failure=failure)


def _beyond_baseline(result: Result, known: set[Key]) -> Iterator[Finding]:
    """Findings for figures that the baseline lacks, and for every cell with an error."""
    for key, cell in result.cells.items():
        if key not in known and cell.status == ERROR:
            yield _absent(key, cell)
        elif key not in known and cell.status == OK:
            value = f"a median of {cell.median:.4g}" if key.eps == inf else f"{cell.accuracy:.1f}"
            remark = f"new, at {value}"
            yield Finding(_row_name(key), _figure_name(key), remark=remark)
    # An error in judging another row's queries belongs to no cell.
    stray = result.records[result.records["shared"] & result.records["error"].notna()]
    for line in stray.drop_duplicates(["model", "defense"]).itertuples():
        yield Finding(
            f"{line.model}/{line.defense}", "shared queries", None, f"error: {line.error}"
        )


def _row_name(key: Key) -> str:
    return f"{key.model}/{key.defense}"


def _figure_name(key: Key) -> str:
    if key.attack == CLEAN:
        return CLEAN
    threat = "" if key.threat == "all" else f"{key.threat} "
    return f"{threat}{key.attack}, {'curve' if key.eps == inf else f'ε = {key.eps:.4g}'}"
