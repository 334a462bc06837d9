"""The page's first lines: how robust the model is, in plain words and without a doubted figure."""

from dataclasses import dataclass
from math import inf

import numpy as np

from ...evidence.cells import clean_key, headline_key, of_row
from ...evidence.manifest import NO_DEFENSE, Manifest
from ..bounds import Bounds, bounds_of
from ..hardening import hardening_outcome
from ..plain_units import allowance, attacker
from ..run_groups import Entry, Study
from ..table import middle_radius

_FRAGILE, _HOLDS = 0.5, 0.9
"""Shares of the clean accuracy. They only choose a word, and the figures stand beside it."""
_MISREAD = {"nothing-right", "near-chance", "faint-inputs", "relabelled"}


@dataclass(frozen=True)
class Verdict:
    grade: str
    """A word or two."""
    tone: str
    """For its colour: bad, mixed, good or unknown."""
    sentence: str
    details: list[str]
    subject: Bounds | None = None
    """The row that it is about, if one has a figure."""


def is_misread(entry: Entry) -> bool:
    """Whether a diagnostic says that the model and the data do not fit together."""
    found = (one for run in entry.variant.runs for one in run.diagnostics)
    return any(d.code in _MISREAD and (entry.row.model, entry.row.defense) in d.rows for d in found)


def is_unhardened(entry: Entry) -> bool:
    """Whether it is the model that `bench harden` started from."""
    hardening = entry.variant.runs[0].manifest.hardening
    return hardening is not None and entry.row.model == hardening["before"]


def verdict_of(study: Study) -> Verdict:
    """About the best row whose figure can be trusted."""
    eps = middle_radius(study.manifest)
    everything = bounds_of(study, eps)
    measured = [b for b in everything if b.upper >= 0 and not is_unhardened(b.entry)]
    measured.sort(key=lambda bounds: -bounds.upper)
    sensible = [bounds for bounds in measured if not is_misread(bounds.entry)]
    trusted = [bounds for bounds in sensible if not bounds.entry.in_doubt]
    incomplete = ["The run is incomplete."] if any(run.failed for run in study.runs) else []
    if not measured or eps == 0:
        sentence = "No thorough attack has finished, so there is no worst case to go by."
        return Verdict("Not known", "unknown", sentence, incomplete)
    if not sensible:
        sentence = (
            "The model does not seem to get its data as it expects, so the figures say nothing "
            "about its robustness."
        )
        return Verdict("Not known", "unknown", sentence, incomplete)
    if not trusted:
        return _in_doubt(sensible[0], eps, incomplete)
    best = trusted[0]
    details = [*incomplete, *_context(best, everything, eps)]
    if len(measured) > 1:
        doubted = len(sensible) - len(trusted)
        without = f", leaving out {doubted} that may read too high" if doubted else ""
        details.append(f"It is the best of {len(measured)} rows{without}.")
    if study.manifest.is_quick:
        details.append("This was a quick test, and a longer one may find more.")
    if eps == inf:
        return _of_distance(best, details)
    return _of_accuracy(best, eps, details)


def _manifest(bounds: Bounds) -> Manifest:
    return bounds.entry.variant.runs[0].manifest


def _name(bounds: Bounds) -> str:
    if not _manifest(bounds).hardening:
        return bounds.entry.title
    defense = bounds.entry.row.defense
    return "The hardened model" + ("" if defense == NO_DEFENSE else f" with {defense}")


def _when_clean(bounds: Bounds) -> str:
    samples = _manifest(bounds).protocol["samples"]
    return f"{_name(bounds)} is right on {bounds.clean:.1f}% of {samples:,} test samples."


def _of_accuracy(best: Bounds, eps: float, details: list[str]) -> Verdict:
    grade, tone = "Holds against these attacks", "good"
    entry, manifest = best.entry, _manifest(best)
    # Rejecting or hardening lowers the clean accuracy, which must not make the share look better.
    kin = [row for row in manifest.rows if manifest.hardening or row.model == entry.row.model]
    clean = np.nanmax([np.mean(entry.values(clean_key(row))) for row in kin])
    if best.upper < _FRAGILE * clean or best.upper == 0:
        grade, tone = "Fragile", "bad"
    elif best.upper <= (constant := _constant_answer(best)) < 100:
        grade, tone = "No better than a constant answer", "bad"
        details = [f"Always giving the commonest answer would keep {constant:.1f}%.", *details]
    elif not _at_largest_radius(best) >= _HOLDS * clean:
        grade, tone = "Partly robust", "mixed"
    left = f"{best.upper_text}%" if best.upper else "none"
    stays = "stay right, or are rejected," if best.entry.row.rejects else "stay right"
    sentence = (
        f"{_when_clean(best)} Of all the samples, {left} {stays} against {attacker(manifest, eps)}."
    )
    return Verdict(grade, tone, sentence, details, best)


def _at_largest_radius(bounds: Bounds) -> float:
    key = headline_key(bounds.entry.row, max(_manifest(bounds).eps))
    return float(np.mean(bounds.entry.values(key)))


def _constant_answer(bounds: Bounds) -> float:
    """The worst case of a model that ignores its input, which no attack can move."""
    labels = of_row(bounds.entry.variant.runs[0].samples, bounds.entry.row)["label"]
    return 100 * float(labels.value_counts(normalize=True).max()) + 1e-9


def _of_distance(best: Bounds, details: list[str]) -> Verdict:
    """Without an ε there is no threat to grade against."""
    if best.upper == 0:
        found = "So half of them or more are wrong or rejected before any attack."
    elif best.upper == inf:
        found = "For more than half of them, the attacks found no evasion at any distance."
    else:
        found = f"Half of the samples or fewer withstand {attacker(_manifest(best), best.upper)}."
    return Verdict("Distance to failure", "unknown", f"{_when_clean(best)} {found}", details, best)


def _in_doubt(best: Bounds, eps: float, details: list[str]) -> Verdict:
    """A figure that may be too high can still show that a model is fragile."""
    doubt = "A warning below says that the measurement may be too high, so it is not quoted here."
    if eps < inf and best.upper < _FRAGILE * best.clean:
        found = f"Most of those are lost to {attacker(_manifest(best), eps)}."
        return Verdict("Fragile", "bad", f"{_when_clean(best)} {found}", [*details, doubt], best)
    against = f" against {attacker(_manifest(best), eps)}" if eps < inf else ""
    sentence = f"{_when_clean(best)} It is not known how it fares{against}."
    return Verdict("Not known", "unknown", sentence, [*details, doubt], best)


def _context(best: Bounds, everything: list[Bounds], eps: float) -> list[str]:
    """What the figure should be read against: the start, the plain model, and the largest ε."""
    manifest, row, sentences = _manifest(best), best.entry.row, []
    others = {
        (b.entry.row.model, b.entry.row.defense): b
        for b in everything
        if b.entry.variant is best.entry.variant and b.upper >= 0 and not b.entry.in_doubt
    }

    def figures(bounds: Bounds) -> str:
        attacked = f"{bounds.upper_text}% under attack"
        if eps == inf:
            attacked = f"a median distance of {bounds.upper_text}"
        return f"{bounds.clean:.1f}% clean and {attacked}"

    if manifest.hardening:
        before = others.get((manifest.hardening["before"], row.defense))
        quoted = row.model, manifest.hardening.get("defense", NO_DEFENSE)
        if before and row.defense not in (NO_DEFENSE, quoted[1]):
            sentences.append(f"Before hardening it had {figures(before)}.")
        runs = best.entry.variant.runs
        if len(runs) == 1 and quoted in others:
            sentences.append(hardening_outcome(runs[0]).text)
    elif row.defense != NO_DEFENSE and (plain := others.get((row.model, NO_DEFENSE))):
        sentences.append(f"Without the defence it has {figures(plain)}.")
    largest = max(manifest.eps, default=eps)
    if largest > eps and (left := _at_largest_radius(best)) >= 0:
        may = allowance(manifest, largest)
        sentences.append(f"At the largest ε, where the attacker may {may}, {left:.1f}% are left.")
    return sentences
