"""Signs, in how a row's attacks fared, that they left evasions unfound."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf

import numpy as np
import pandas as pd

from ..threat.ball import reach_of
from .cells import OK, Cell, Key, clean_key, headline_key
from .manifest import THREATS, Manifest, RowInfo
from .samples import held
from .statistics import median

Findings = Iterator[tuple[str, str]]
"""A diagnostic's code, and what was seen."""

LATE = 0.8
_CLEARLY_NEARER = 0.9
_MANY = 0.1


def noticeable(samples: int) -> float:
    return max(2, 0.01 * samples)


def middle_of_curve(row: RowInfo, cells: dict[Key, Cell], manifest: Manifest) -> list[float]:
    """The radius at which half of the row's evasions are found, if it has a curve."""
    distances = cells[headline_key(row, inf)].distances if manifest.has_curve else None
    found = [each for each in (() if distances is None else distances) if 0 < each < inf]
    return [median(np.array(found))] if found else []


def search_findings(
    row: RowInfo, cells: dict[Key, Cell], evidence: pd.DataFrame, manifest: Manifest
) -> Findings:
    clean, attacked = cells[clean_key(row)], dict[float, list[Cell]]()
    for key, cell in cells.items():
        if key[:2] == clean.key[:2] and key.threat in THREATS and key.eps and cell.status == OK:
            attacked.setdefault(key.eps, []).append(cell)
    minimal = {attack.name for attack in manifest.attacks if attack.minimal}
    # These go by single queries, which say little about a randomised row.
    for eps, group in () if row.draws else attacked.items():
        # A minimal attack's passes and queries are those of its whole search.
        own = [cell for cell in group if eps == inf or cell.key.attack not in minimal]
        # Under a limit no gradient is used, and the curve over queries shows convergence.
        if not manifest.query_budget:
            middle = middle_of_curve(row, cells, manifest) if eps == inf else []
            for radius in [eps, *middle]:
                yield from _masked_gradients(clean, group, radius, manifest)
            yield from _not_converged(clean, own, group, eps, manifest)
        yield from _unconfirmed(cells[headline_key(row, eps)], own)
    curve = cells.get(headline_key(row, inf))
    if curve is not None and curve.distances is not None:
        yield from _outdone(curve.distances, attacked[inf], manifest)
        left = {inf: float(curve.credit.sum())}  # a curve is flat between any two of its steps
    else:
        left = {eps: held(evidence, eps).sum() for eps in attacked if eps < inf}
    yield from _flat(left, manifest)


def _flat(left: dict[float, float], manifest: Manifest) -> Findings:
    for smaller, larger in pairwise(left):
        if left[larger] >= left[smaller] > 0 and smaller < manifest.norm.whole:
            span = " to ".join(map(manifest.radius_text, (smaller, larger)))
            yield "flat-in-eps", f"accuracy does not fall from ε = {span}"
    if not manifest.norm.any_input:
        return
    if left.get(inf):
        yield "flat-in-eps", f"{left[inf]:.0f} samples were not evaded at any distance"
    elif any(left[eps] for eps in left if eps >= manifest.norm.whole):
        yield "flat-in-eps", "accuracy is above 0 although ε allows any input"


def _evaded(cells: list[Cell], eps: float, manifest: Manifest) -> np.ndarray:
    reach = reach_of(eps, manifest.norm.slack)
    return np.logical_or.reduce([cell.records["evaded_at"].to_numpy() <= reach for cell in cells])


def _masked_gradients(clean: Cell, cells: list[Cell], eps: float, manifest: Manifest) -> Findings:
    uses_gradients = {attack.name for attack in manifest.attacks if attack.gradients}
    white_box = [cell for cell in cells if cell.key.threat == "white-box"]
    gradient = [cell for cell in white_box if cell.key.attack in uses_gradients]
    thorough = {attack.name for attack in manifest.attacks if attack.thorough}
    # These mix gradients with queries, so they stand on neither side of that comparison.
    mixed = [cell for cell in white_box if cell.key.attack in thorough]

    def count(group: list[Cell]) -> int:
        return int((clean.counted & _evaded(group, eps, manifest)).sum())

    for cell in cells:
        is_query = cell.key.attack not in uses_gradients | thorough
        transfer = cell.key.threat == "transfer"
        rivals = gradient + mixed if transfer else gradient if is_query else []
        if rivals and count([cell]) - count(rivals) >= noticeable(len(clean.outcome)):
            name = f"transferred {cell.key.attack}" if transfer else cell.key.attack
            yield "masked-gradients", f"{name} beats the white-box gradient attacks"


def _not_converged(
    clean: Cell, suspects: list[Cell], cells: list[Cell], eps: float, manifest: Manifest
) -> Findings:
    """Attacks that were still finding, late in their budget, what no other attack found."""
    for cell in suspects:
        records = cell.records
        survivors = records.loc[clean.counted & ~records["query_evaded"].to_numpy(), "forward"]
        if cell.key.threat != "white-box" or survivors.empty:
            continue
        late = clean.counted & (records["evaded_after"].to_numpy() > LATE * survivors.max())
        others = [other for other in cells if other is not cell]
        alone = late & ~_evaded(others, eps, manifest) if others else late
        if alone.sum() >= noticeable(len(late)):
            yield "not-converged", f"{cell.key.attack} was still gaining when it stopped"


def _outdone(nearest: np.ndarray, cells: list[Cell], manifest: Manifest) -> Findings:
    """Other attacks mend a curve only near their own radii, so it rests on the minimal ones."""
    own = np.min([cell.distances for cell in cells if cell.distances is not None], axis=0)
    count = int((nearest < _CLEARLY_NEARER * own - manifest.norm.counts).sum())
    if count >= max(noticeable(0), _MANY * len(own)):
        names = " and ".join(dict.fromkeys(cell.key.attack for cell in cells))
        yield "not-converged", f"{count} samples have a clearly nearer evasion than {names} found"


def _unconfirmed(headline: Cell, cells: list[Cell]) -> Findings:
    """Only the records of formats 1 and 2 can hold such a sample: `run_confirmed` leaves none."""
    if headline.status == OK:
        seen = np.any([cell.records["evaded_after"] >= 0 for cell in cells], axis=0)
        if count := int((seen & headline.counted).sum()):
            sighting = f"{count} of its samples were evaded in a search, but not when judged"
            yield "unconfirmed", sighting
