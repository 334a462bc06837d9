"""Whether hardening helped, in a few plain sentences, from the paired run that ends it."""

from typing import NamedTuple

from ..evidence.cells import OK, certified_key, clean_key, headline_key
from ..evidence.diagnostics import doubts_about
from ..evidence.manifest import NO_DEFENSE, RowInfo
from ..evidence.paired_change import Change
from .finished_run import Run

_SIGNIFICANT = 0.05


class Outcome(NamedTuple):
    helped: bool
    text: str


def hardening_outcome(run: Run) -> Outcome:
    """At the radius that was trained against. Without a defence, but for the vote trained for."""
    manifest, made = run.manifest, run.manifest.hardening
    assert made is not None
    limit = made["max_clean_drop"]
    if made["chosen_step"] == 0:
        return given_model_kept(limit)
    defense = made.get("defense", NO_DEFENSE)
    rows = {row.model: row for row in manifest.rows if row.defense == defense}
    before, after, eps = rows[made["before"]], rows[made["after"]], max(manifest.eps)
    cells = [run.cells[headline_key(row, eps)] for row in (before, after)]
    if any(cell.status != OK for cell in cells):
        return Outcome(False, "Whether hardening helped is not known: an attack did not finish.")
    worst = Change.between(cells[0].credit, cells[1].credit)
    clean = Change.between(run.cells[clean_key(before)].credit, run.cells[clean_key(after)].credit)
    how = "without a defence" if defense == NO_DEFENSE else f"with {defense}"
    moved = f"{how}, on {worst.samples:,} test samples, {changes(worst.percents, clean.percents)}"
    start, end = (run.value(certified_key(row, eps)) for row in (before, after))
    if after.is_vote and start >= 0 and end >= 0:
        moved += f". The certified accuracy went from {start:.1f}% to {end:.1f}%"
    if worst.points <= 0:
        return Outcome(False, f"The result is no better: {moved}. {_advice(limit)}")
    if doubt := _doubt(run, after, worst):
        return Outcome(False, f"The result may be no better: {moved}. {doubt}")
    text = f"Hardening helped: {moved}."
    if limit is not None and -clean.points > limit:
        text += f" That is beyond --max-clean-drop {limit:g}, which held on validation data."
    return Outcome(True, text)


def given_model_kept(limit: float | None) -> Outcome:
    return Outcome(
        False,
        "The result is no better: no checkpoint beat the given model on validation data, so the "
        f"weights are the given ones. {_advice(limit)}",
    )


def changes(
    worst: tuple[float, float], clean: tuple[float, float], figure: str = "worst case"
) -> str:
    """Each is a percentage before and after."""
    return (
        f"the {figure} went from {worst[0]:.1f}% to {worst[1]:.1f}%, "
        f"and clean accuracy from {clean[0]:.1f}% to {clean[1]:.1f}%"
    )


def _doubt(run: Run, after: RowInfo, worst: Change) -> str:
    """Why a higher figure does not show a more robust model. Empty if it does."""
    if worst.p_value >= _SIGNIFICANT:
        return f"That gain may be chance (p = {worst.p_value:.2g}). More --samples would tell."
    if codes := [sign.code for sign in doubts_about(after, run.diagnostics)]:
        return f"The new figure may be too high ({', '.join(codes)})."
    labels = run.samples.drop_duplicates("index")["label"]
    commonest = 100 * labels.value_counts(normalize=True).iloc[0]
    if worst.percents[1] <= commonest < 100:
        return f"A model that always gives the commonest answer would have {commonest:.1f}%."
    return ""


def _advice(limit: float | None) -> str:
    looser = "" if limit is None else "a higher --max-clean-drop, "
    return f"Try {looser}more --steps, a smaller --eps or another --learning-rate."
