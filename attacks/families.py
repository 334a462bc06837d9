"""A family of moves, and the samples that its next rung goes to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .pursuit import Pursuit

_NARROWING = 0.45
_NARROWING_WHEN_BARREN = 0.33
_PAST_THE_LAST_YIELD = 1.25
_LEAST_SHARE_OF_THE_BEST_YIELD = 0.25
RICH_YIELD = 0.2
_NEAR_MISS = 0.004
"""A gap that is worth every move."""
_HOPE = 2.5
"""A sample is worth a move while its gap is within this many times a recent gain."""


@dataclass
class Family:
    move: Callable[[Tensor, int], None]
    """Works on some rows at a rung."""
    distance: Callable[[], Tensor]
    """[B]: lower for the samples that this family is likelier to break."""
    rungs: int
    width: int
    spread: int = 1
    """How many times the usual least width it keeps."""
    trusted: bool = False
    """Whether `distance` is a gap that tells which samples are out of its reach."""
    patient: bool = True
    """Whether it goes on after a rung that broke nothing."""
    among: Tensor | None = None
    """The only rows that it works on, if not all."""
    gains: list[float] = field(default_factory=list)
    """The most that each rung has closed of any sample's gap."""
    last_yield: int = -1
    """The last rung that broke a sample."""


def while_it_yields(family: Family, rungs: Iterable[int], pursuit: Pursuit) -> None:
    for rung in rungs:
        fell = advance(family, rung, pursuit)
        if not fell.any():
            return
        family.width = max(family.width, next_width(fell, 0))


def _ranked(family: Family, pursuit: Pursuit) -> Tensor:
    """The standing rows, the nearest first."""
    standing = pursuit.standing(family.among)
    return standing[family.distance()[standing].argsort(stable=True)]


def advance(family: Family, rung: int, pursuit: Pursuit) -> Tensor:
    """Runs one rung. Returns, in the order of the ranking, which of its samples fell."""
    rows = _ranked(family, pursuit)[: family.width]
    if family.trusted and family.gains:
        rows = rows[family.distance()[rows] <= max(_HOPE * max(family.gains[-2:]), _NEAR_MISS)]
    return _moved(family, rows, rung, pursuit)


def sweep(family: Family, doubted: Tensor, pursuit: Pursuit) -> Tensor:
    """The first rung: on the doubted rows, and down the ranking for as long as the last fall."""
    fell = [_moved(family, pursuit.standing(doubted), 0, pursuit)[:0]]  # they are in no ranking
    ranked = _ranked(family, pursuit)
    ranked = ranked[~torch.isin(ranked, doubted)]
    while len(rows := ranked[: family.width]):
        fell.append(_moved(family, rows, 0, pursuit))
        ranked, family.width = ranked[len(rows) :], 2 * family.width
        if not fell[-1][len(rows) // 2 :].any():
            break
    family.gains = [max(family.gains, default=0)]
    return torch.cat(fell)


def _moved(family: Family, rows: Tensor, rung: int, pursuit: Pursuit) -> Tensor:
    """[rows]: which of them fell."""
    if len(rows) == 0:
        return rows.bool()
    before = family.distance()[rows]
    family.move(rows, rung)
    fell = pursuit.problem.target.evaded[rows]
    if fell.any():
        family.last_yield = rung
    if family.trusted:
        family.gains.append(float((before - family.distance()[rows].masked_fill(fell, 0)).max()))
    return fell


def next_width(fell: Tensor, best_yield: float) -> int:
    if not fell.any():
        return int(_NARROWING_WHEN_BARREN * len(fell))
    # What a far weaker family breaks, the strong one would soon have broken for less.
    competes = fell.float().mean() >= _LEAST_SHARE_OF_THE_BEST_YIELD * best_yield
    reach = _PAST_THE_LAST_YIELD * (int(fell.nonzero().max()) + 1) if competes else 0
    if fell[len(fell) // 2 :].float().mean() >= RICH_YIELD:
        reach = 3 * len(fell)  # its ranking has no end in sight
    return max(int(_NARROWING * len(fell)), int(reach))
