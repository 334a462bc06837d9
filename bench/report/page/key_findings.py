"""The top of the page, in words: how robust, how sure, and what to do."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from ...errors import first_few
from ..bounds import Bounds, bounds_of
from ..caption import failure_sentences
from ..finished_run import Run
from ..paired_tests import SIGNIFICANT
from ..pairs import find_pair
from ..run_groups import Study
from ..table import middle_radius, table_threat
from .next_steps import Step, next_steps
from .verdict import Verdict, is_unhardened, verdict_of

_MOST_NAMED = 3


@dataclass(frozen=True)
class KeyFindings:
    verdict: Verdict
    measure: str
    figures: list[tuple[str, str]]
    """Each figure, and the row that it belongs to. One that may be too high is left out."""
    caveats: list[str]
    warnings: list[str]
    """Failures and diagnostics."""
    steps: list[Step]


def key_findings(study: Study) -> KeyFindings:
    eps, verdict = middle_radius(study.manifest), verdict_of(study)
    threat = table_threat(study.manifest, eps)
    measured = sorted((b for b in bounds_of(study, eps) if b.upper >= 0), key=lambda b: -b.upper)
    entries = [bounds for bounds in measured if not bounds.entry.in_doubt]
    entries.sort(key=lambda bounds: is_unhardened(bounds.entry))
    unit = "%" if eps < inf else ""
    figures = [
        (b.upper_text + unit, f"{b.entry.title}{rank}; {b.clean:.1f}% clean")
        for b, rank in _named(entries)
    ]
    if doubted := [bounds.entry.title for bounds in measured if bounds.entry.in_doubt]:
        figures.append(("In doubt", first_few(doubted, _MOST_NAMED)))
    measure = f"The worst case at {threat}: samples that are correct when clean and never evaded."
    if eps == inf:
        measure = f"The median distance to an evasion, {threat}."
    caveats = ["A diagnostic says that figures may be too high."] if doubted else []
    if entries:
        caveats += _caveats(study, entries, eps)
    caveats = caveats or ["No row has a worst case."]
    steps = next_steps(study, verdict)
    return KeyFindings(verdict, measure, figures, caveats, warnings_of(study), steps)


def _named(entries: list[Bounds]) -> list[tuple[Bounds, str]]:
    """Each with what is said of its rank. Of many, the best and the worst stand for all."""
    if len(entries) <= _MOST_NAMED:
        return [(bounds, "") for bounds in entries]
    best, lowest = entries[0], min(reversed(entries), key=lambda bounds: bounds.upper)
    highest = all(best.upper >= bounds.upper for bounds in entries)
    return [(best, f", the highest of {len(entries)}" if highest else ""), (lowest, ", the lowest")]


def warnings_of(study: Study) -> list[str]:
    runs, warnings = study.runs, []
    if failed := [_name(run) for run in runs if run.failed]:
        warnings.append(f"Cells have failed or not finished in {', '.join(failed)}.")
    if any("attacks" in difference for difference in study.differences):
        warnings.append("The attacks differ, so a higher worst case may only mean weaker attacks.")
    found = [(run, one) for run in runs for one in run.diagnostics]
    found.sort(key=lambda pair: not pair[1].too_high)
    for code in dict.fromkeys(one.code for _, one in found):
        (run, first), *others = (pair for pair in found if pair[1].code == code)
        more = f", and {len(others)} more" if others else ""
        warnings.append(f"{first} In {_name(run)}{more}." if len(runs) > 1 else str(first))
    return warnings


def _name(run: Run) -> str:
    return str(run.folder or f"seed {run.manifest.protocol['seed']}")


def _caveats(study: Study, entries: list[Bounds], eps: float) -> Iterator[str]:
    best, samples = entries[0], study.manifest.protocol["samples"]
    text = study.manifest.radius_text if eps == inf else "{:.1f}%".format
    of = f" of {best.entry.title}" if len(entries) > 1 else ""
    ends = " to ".join(map(text, best.interval))
    yield f"From {samples:,} samples, the 95% interval{of} is {ends}."
    if over := best.entry.variant.over:
        spread = f"± is the standard deviation over {len(best.uppers)} {over}."
        if len(set(best.uppers)) == 1:
            spread += " They agree, which says nothing about other samples."
        elif best.upper < inf:
            spread += f" Over those, the interval is {' to '.join(map(text, best.over_runs))}."
        yield spread
    yield from _runner_up(entries, eps)
    if study.manifest.norm.exhaustive:
        yield "Every kind was tried at every severity, each with one random draw for a sample."
        return
    entries = [b for b in entries if b.upper > 0]
    if not entries:
        yield "No attack can go below 0."
    gaps = [0 if b.upper == b.lower else b.upper - b.lower for b in entries if b.lower >= 0]
    if len(gaps) < len(entries):
        which = "A figure without a certificate" if gaps else "Nothing is certified, so each figure"
        yield f"{which} is an upper bound: a stronger attack may lower it."
    if gaps and max(gaps) == 0:
        yield "On these samples, a certified row's figure is exact: no attack can lower it."
    elif gaps:
        gap = f"{max(gaps):.1f} points" if eps < inf else study.manifest.radius_text(max(gaps))
        yield f"On these samples, no attack can lower a certified row by more than {gap}."
    if gaps:
        yield from failure_sentences(study.runs)


def _runner_up(entries: list[Bounds], eps: float) -> Iterator[str]:
    """The test of the best row against the highest one that it is paired with."""
    best, variant = entries[0].entry, entries[0].entry.variant
    pairs = variant.paired_tests
    for other in (bounds.entry for bounds in entries[1:] if bounds.entry.variant is variant):
        if pair := find_pair(pairs, other.row, best.row, eps):
            verdict = "differs from" if pair.p < SIGNIFICANT else "cannot be told from"
            corrected = f", corrected for {len(pairs):,} pairs" if len(pairs) > 1 else ""
            yield f"Sample for sample, it {verdict} {other.title} (p = {pair.p:.2g}{corrected})."
            return
