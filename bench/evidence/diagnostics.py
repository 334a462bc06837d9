"""Signs that a figure may overstate robustness. docs/numbers.md has a paragraph on each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from .cells import OK, Cell, Key, clean_key, headline_key, of_row
from .gains import gain_of
from .labelling import LABELLING_ADVICE, labelling_findings
from .manifest import THREATS, Manifest, RowInfo
from .samples import held
from .statistics import interval

_TELLING_GAIN = 3
_LATE = 0.8
_MUCH_REJECTED = 0.25
# Codes that mean "the figures may be too high". These fail `bench check`.
_TOO_HIGH = {
    "zero-gradients": "The figures may be too high, the gradient attacks' most of all.",
    "nan-gradients": "The figures may be too high, the gradient attacks' most of all.",
    "flat-margin": "What it accepts is hard to find, so the figures may be too high.",
    "dropped-margin": "If it is one, wrap the model in a module that returns bench.Output.",
    "unconfirmed": "They count as robust, though their attack may have stopped early.",
    "randomised": "The figures are expectations. Noise slows the search, so they may be too high.",
    "batch-dependent": "The figures depend on --batch-size and may be too high.",
    "masked-gradients": "The gradients mislead, so the true figure may be lower still.",
    "not-converged": "A larger --budget may lower the figure.",
    "flat-in-eps": "Either the radii are too close or the attacks are failing.",
}
_ADVICE = _TOO_HIGH | {
    "rejects-clean": "Rejections flatter the attack columns; go by the worst case.",
    "nothing-right": "Check the weights, the order of the labels and the inputs' scaling.",
    **LABELLING_ADVICE,
}


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str
    rows: tuple[tuple[str, str], ...] = ()
    """The model and defence of each row that it concerns."""
    too_high: bool = False
    """Whether it means that those rows' figures may be too high."""

    def __str__(self) -> str:
        return f"[{self.code}] {self.message}"


def diagnose(
    records: pd.DataFrame, evidence: pd.DataFrame, cells: dict[Key, Cell], manifest: Manifest
) -> tuple[Diagnostic, ...]:
    """One diagnostic for each kind that applies, naming its rows."""
    found: dict[str, dict[str, list[RowInfo]]] = {}
    for row in manifest.rows:
        for code, seen in (
            *row.findings.items(),
            *_gains(row, of_row(records, row), cells, manifest),
            *_from_records(row, cells, of_row(evidence, row), manifest),
        ):
            found.setdefault(code, {}).setdefault(seen.rstrip("."), []).append(row)
    diagnostics = []
    for code, by_sighting in found.items():
        sightings = "; ".join(
            f"{', '.join(row.title for row in rows)}: {seen}" for seen, rows in by_sighting.items()
        )
        message = f"{sightings}. {_ADVICE.get(code, '')}".strip()
        named = {(row.model, row.defense) for rows in by_sighting.values() for row in rows}
        diagnostics.append(Diagnostic(code, message, tuple(sorted(named)), code in _TOO_HIGH))
    return tuple(diagnostics)


def _gains(
    row: RowInfo, records: pd.DataFrame, cells: dict[Key, Cell], manifest: Manifest
) -> Iterator[tuple[str, str]]:
    for eps in (eps for eps in manifest.eps if cells[headline_key(row, eps)].status == OK):
        if gain := gain_of(row, records, eps, manifest):
            yield "stand-in", gain.sentence
            least = max(_TELLING_GAIN, 100 * _noticeable(0) / manifest.protocol["samples"])
            if not row.findings.keys() & _TOO_HIGH and gain.before - gain.after >= least:
                yield "masked-gradients", "a stand-in beats its own gradient"


def _from_records(
    row: RowInfo, cells: dict[Key, Cell], evidence: pd.DataFrame, manifest: Manifest
) -> Iterator[tuple[str, str]]:
    clean = cells[clean_key(row)]
    if clean.status != OK:
        return
    samples, rejected = len(clean.outcome), clean.share("rejected").sum()
    allowed = 100 * manifest.protocol["reject_rate"]
    if rejected > _MUCH_REJECTED * samples or interval(rejected, samples)[0] > allowed + 2:
        yield "rejects-clean", f"it rejects {100 * rejected / samples:.1f}% of the clean samples"
    if (clean.records["wrongness"] >= 0).all():
        yield "nothing-right", "no clean sample is classified right"
    yield from labelling_findings(clean.records, manifest)
    attacked = {
        eps: [
            cell
            for key, cell in cells.items()
            if (key.model, key.defense, key.eps) == (row.model, row.defense, eps)
            and key.threat in THREATS
            and cell.status == OK
        ]
        for eps in manifest.eps
        if eps > 0
    }
    attacked = {eps: group for eps, group in attacked.items() if group}
    # These go by single queries, which say little about a randomised row.
    for eps, group in () if row.draws else attacked.items():
        yield from _masked_gradients(clean, group, manifest)
        yield from _not_converged(clean, group)
        yield from _unconfirmed(cells[headline_key(row, eps)], group)
    left = {eps: held(evidence, row, eps).sum() for eps in attacked}
    for smaller, larger in pairwise(left):
        if left[larger] >= left[smaller] > 0:
            yield "flat-in-eps", f"accuracy does not fall from ε = {smaller:.4g} to {larger:.4g}"
    if any(eps >= manifest.norm.whole and count for eps, count in left.items()):
        yield "flat-in-eps", "accuracy is above 0 although ε allows any input"


def _evaded(cells: list[Cell]) -> np.ndarray:
    return np.logical_or.reduce([cell.records["query_evaded"].to_numpy() for cell in cells])


def _noticeable(samples: int) -> float:
    return max(2, 0.01 * samples)


def _masked_gradients(
    clean: Cell, cells: list[Cell], manifest: Manifest
) -> Iterator[tuple[str, str]]:
    uses_gradients = {attack.name for attack in manifest.attacks if attack.gradients}
    white_box = [cell for cell in cells if cell.key.threat == "white-box"]
    gradient = [cell for cell in white_box if cell.key.attack in uses_gradients]
    thorough = {attack.name for attack in manifest.attacks if attack.thorough}
    # These mix gradients with queries, so they stand on neither side of that comparison.
    mixed = [cell for cell in white_box if cell.key.attack in thorough]
    for cell in cells:
        is_query = cell.key.attack not in uses_gradients | thorough
        transfer = cell.key.threat == "transfer"
        rivals = gradient + mixed if transfer else gradient if is_query else []
        if rivals:
            lead = (clean.counted & _evaded([cell])).sum() - (clean.counted & _evaded(rivals)).sum()
            if lead >= _noticeable(len(clean.outcome)):
                name = f"transferred {cell.key.attack}" if transfer else cell.key.attack
                yield "masked-gradients", f"{name} beats the white-box gradient attacks"


def _not_converged(clean: Cell, cells: list[Cell]) -> Iterator[tuple[str, str]]:
    """Attacks that were still finding, late in their budget, what no other attack found."""
    for cell in cells:
        records = cell.records
        survivors = records.loc[clean.counted & ~records["query_evaded"].to_numpy(), "forward"]
        if cell.key.threat != "white-box" or survivors.empty:
            continue
        late = clean.counted & (records["evaded_after"].to_numpy() > _LATE * survivors.max())
        others = [other for other in cells if other is not cell]
        if (late & ~_evaded(others) if others else late).sum() >= _noticeable(len(late)):
            yield "not-converged", f"{cell.key.attack} was still gaining when it stopped"


def _unconfirmed(headline: Cell, cells: list[Cell]) -> Iterator[tuple[str, str]]:
    if headline.status == OK:
        seen = np.any([cell.records["evaded_after"] >= 0 for cell in cells], axis=0)
        if count := int((seen & headline.counted).sum()):
            yield (
                "unconfirmed",
                f"{count} of its samples were evaded in a search, but not when judged",
            )
