"""Each rejecting row's fitted thresholds, beside the share that it may and does reject."""

import math

from ...evidence.manifest import NO_DEFENSE, RowInfo, Threshold
from ..finished_run import Run

_DIGITS = 5


def threshold_lines(run: Run) -> list[tuple[str, list[str], str]]:
    """For each row: its title, its rules and its rates. Formats 1 and 2 stored no thresholds."""
    rows = [row for row in run.manifest.rows if row.rejects and row.origin]
    return [(row.title, _rules(row), _rates(run, row)) for row in rows]


def _rules(row: RowInfo) -> list[str]:
    named = "+" in row.defense
    rules = [f"{_rule(one)} ({one.defense})" if named else _rule(one) for one in row.thresholds]
    if row.signature and row.signature.margin:
        rules.append(f"the model's own output '{row.signature.margin}' is above 0")
    return rules or ["its margin is above 0. It does not state a threshold"]


def _rule(threshold: Threshold) -> str:
    # A probability's threshold can lie so near 1 that five digits would show 1.
    nines = -math.log10(1 - threshold.value) if 0.9 < threshold.value < 1 else 0
    return f"{threshold.rule} {threshold.value:.{min(_DIGITS + int(nines), 16)}g}"


def _rates(run: Run, row: RowInfo) -> str:
    rate = run.manifest.protocol["reject_rate"] if row.reject_rate is None else row.reject_rate
    shared = ", shared by its parts" if "+" in row.defense else ""
    has_rate = row.defense != NO_DEFENSE and not row.is_vote
    sentences = [f"Its reject rate is {100 * rate:g}%{shared}."] if has_rate else []
    if not math.isnan(rejected := run.clean_rejection(row)):
        sentences.append(f"It rejects {rejected:.1f}% of the clean test samples.")
    return " ".join(sentences)
