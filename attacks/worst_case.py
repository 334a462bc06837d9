"""The headline alone: successive halving over samples, for several families of attack.

Each family has a ladder of ever longer moves. Each rung goes to the samples nearest to falling:
about half as many as before, or more if the last rung broke samples far down its ranking. So a
family that yields stays wide, and one that does not soon costs little. All are tried, since each
alone is badly wrong on some published model.

A stand-in gradient that breaks samples in a short trial gets families of its own, beside these.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from bench import Params, Problem

from .blur import can_blur
from .decisions import decision_search
from .ladders import BLURS, CLIMBS, DECISIONS, SEARCHES, WALKS, Moves
from .leaves import search_leaves, share_for_other_moves
from .noise import through_noise
from .pursuit import Pursuit
from .tables import cross_planes

_NARROWING = 0.45
_NARROWING_WHEN_BARREN = 0.33
_PAST_THE_LAST_YIELD = 1.25
_LEAST_SHARE_OF_THE_BEST_YIELD = 0.25
_RICH_YIELD = 0.2
_DETOUR_WIDTH = 3
_OUTCLASSED = 2
_MOST_STAND_INS = 3
_MOST_ENCORES = 6
_ROUGH_RUNGS = 3
_SWEEP_WIDTH = 6
_QUERIES_OF_A_CHECK = 8
_NEAR_MISS = 0.004
"""A gap that is worth every move."""
_HOPE = 2.5
"""A sample is worth a move while its gap is within this many times a recent gain."""


class EffortParams(Params):
    effort: PositiveFloat = 1.0
    """Scales the length of every move."""


class WorstCaseParams(EffortParams):
    precision: Literal["auto", "float32"] = "auto"
    """`auto` makes the first, wide moves in bfloat16 where that is faster and steers as well."""


@dataclass
class _Family:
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
    gains: list[float] = field(default_factory=list)
    """The most that each rung has closed of any sample's gap."""


def worst_case(problem: Problem) -> Tensor:
    return pursue(problem, problem.params.effort, rough=problem.params.precision == "auto")


def pursue(problem: Problem, effort: float, rough: bool) -> Tensor:
    if problem.target.randomised:
        return through_noise(problem, effort)
    pursuit = Pursuit(problem, headline_only=True)
    search_leaves(problem, pursuit.standing(), effort)
    effort *= share_for_other_moves(problem, pursuit.rejects)
    if rough:
        pursuit.roughen()
    own = Moves.of(pursuit, effort)
    # About 1% of a full block. A smaller one ranks less surely, and so keeps a larger share.
    fewest = math.ceil(math.sqrt(len(pursuit.standing())) / 4)
    climbers = [own] if pursuit.can_climb() else []
    own_yield = sum(moves.open() for moves in climbers)
    for moves in climbers:
        moves.screen()
    cross_planes(problem, pursuit.standing(), pursuit.best, rounds=2)
    helpful, idle, best_yield = _tried_stand_ins(pursuit, effort)
    if problem.target.hides_gradients and best_yield > _OUTCLASSED * (own_yield + 1):
        climbers, idle = [], idle + climbers
    doubted = pursuit.standing()[:0]
    if climbers and not (helpful or problem.target.hides_gradients):
        families, doubted = _trusting_families(own, fewest), pursuit.doubted(_QUERIES_OF_A_CHECK)
    else:
        families = _families(own, climbers, helpful, effort, fewest)
    for rung in range(max(family.rungs for family in families)):
        if rung == _ROUGH_RUNGS:
            pursuit.sharpen()
        active = [family for family in families if rung < family.rungs]
        fallen = [
            _sweep(one, doubted, pursuit)
            if one.trusted and not rung
            else _advance(one, rung, pursuit)
            for one in active
        ]
        if len(pursuit.standing()) == 0:
            break
        best_share = max(fell.sum() / max(len(fell), 1) for fell in fallen)
        for family, fell in zip(active, fallen, strict=True):
            family.width = max(family.spread * fewest, _next_width(fell, float(best_share)))
            if rung == family.rungs - 1 and fell.sum() > max(1, _RICH_YIELD * len(fell)):
                _while_it_yields(family, [rung] * _MOST_ENCORES, pursuit)
    for moves in idle:
        last_call = _Family(moves.climb, moves.gap, len(CLIMBS), fewest)
        _while_it_yields(last_call, range(len(CLIMBS)), pursuit)
    for moves in climbers + helpful if problem.labels.exclusive else []:
        detour = _Family(moves.detour, moves.gap, _MOST_ENCORES, _DETOUR_WIDTH * fewest)
        _while_it_yields(detour, range(_MOST_ENCORES), pursuit)
    for moves in climbers + helpful + idle:
        # A stand-in ranks samples less surely than an honest gradient.
        width = fewest * (1 if moves is own else _DETOUR_WIDTH)
        finish = _Family(moves.finish, moves.gap, _MOST_ENCORES, width)
        _while_it_yields(finish, range(_MOST_ENCORES), pursuit)
    return pursuit.proposal()


def _tried_stand_ins(pursuit: Pursuit, effort: float) -> tuple[list[Moves], list[Moves], int]:
    """After a short run with each: those that earn a ladder, the rest, and the best one's yield."""
    guided = [Moves.of(one, effort) for one in pursuit.through_stand_ins()]
    yields, hides = [moves.trial() for moves in guided], pursuit.problem.target.hides_gradients
    # The first is the most complete. Where gradients are hidden, it may need longer than a trial.
    earned = [at for at in range(len(guided)) if yields[at] or (at == 0 and hides)]
    earned = sorted(earned, key=lambda at: (at > 0 or not hides, -yields[at]))[:_MOST_STAND_INS]
    helpful = [guided[at] for at in sorted(earned, key=lambda at: -yields[at])]
    for moves in helpful:
        moves.screen()
    idle = [moves for at, moves in enumerate(guided) if at not in earned]
    return helpful, idle, max(yields, default=0)


def _trusting_families(own: Moves, fewest: int) -> list[_Family]:
    """With an honest gradient, the ranking is good, and all but the climbs start narrow."""
    pursuit, few = own.pursuit, _SWEEP_WIDTH * fewest
    family = partial(_Family, distance=own.gap, trusted=True)
    past_the_probe = family(lambda rows, at: own.walk(rows, at + 1), rungs=len(WALKS), width=few)
    return [
        family(own.climb, rungs=len(CLIMBS), width=max(few, len(pursuit.standing()) // 2)),
        *_blurs([own], few),
        family(own.search, rungs=len(SEARCHES), width=2 * few),
        *([past_the_probe] if pursuit.walker else []),
    ]


def _blurs(climbers: list[Moves], width: int) -> list[_Family]:
    return [
        _Family(moves.blur, moves.gap, len(BLURS), width, trusted=True)
        for moves in climbers
        if can_blur(moves.pursuit.problem.ball)
    ]


def _families(
    own: Moves, climbers: list[Moves], helpful: list[Moves], effort: float, fewest: int
) -> list[_Family]:
    """`climbers` holds `own`, if its gradient is worth a ladder."""
    pursuit, width = own.pursuit, len(own.pursuit.value)
    # Queries and walks take many steps, so only the best stand-in of one pass a step gets them.
    best = [moves for moves in helpful if moves.pursuit.problem.target.draws == 1][:1]
    # Against a detector, queries and walks seldom yield, and the gap ranks samples poorly.
    best, spread = ([], 2) if pursuit.rejects and climbers else (best, 1)
    hides = pursuit.problem.target.hides_gradients
    flat = hides and pursuit.flat(pursuit.standing()).float().mean() > 0.5
    same = any(torch.equal(moves.pursuit.clean_errors, pursuit.clean_errors) for moves in best)
    alone = not (climbers or helpful)
    searchers = best if best and (flat or same) else [own, *best]
    walkers = climbers + best if pursuit.walker else []
    return [
        *(_Family(moves.climb, moves.gap, len(CLIMBS), width) for moves in climbers),
        *(_Family(moves.climb, moves.gap, len(CLIMBS), width, spread) for moves in helpful),
        *(
            _Family(partial(m.search, alone=alone), m.gap, len(SEARCHES), width, 1 + alone)
            for m in searchers
        ),
        *(_Family(moves.walk, moves.reach, 1 + len(WALKS), width) for moves in walkers),
        *_blurs(climbers + best, _SWEEP_WIDTH * fewest),
        *([_by_decisions(pursuit.problem, effort)] if flat else []),
    ]


def _by_decisions(problem: Problem, effort: float) -> _Family:
    search = decision_search(problem)

    def move(rows: Tensor, rung: int) -> None:
        search.run(rows, math.ceil(effort * DECISIONS[rung] * problem.budget.queries))

    return _Family(move, lambda: search.distance, len(DECISIONS), len(problem.x))


def _while_it_yields(family: _Family, rungs: Iterable[int], pursuit: Pursuit) -> None:
    for rung in rungs:
        fell = _advance(family, rung, pursuit)
        if not fell.any():
            return
        family.width = max(family.width, _next_width(fell, 0))


def _nearest(pursuit: Pursuit, distance: Tensor, count: int) -> Tensor:
    """The `count` standing rows with the lowest `distance` [B], in that order."""
    standing = pursuit.standing()
    return standing[distance[standing].argsort(stable=True)[:count]]


def _advance(family: _Family, rung: int, pursuit: Pursuit) -> Tensor:
    """Runs one rung. Returns, in the order of the ranking, which of its samples fell."""
    rows = _nearest(pursuit, family.distance(), family.width)
    if family.trusted and family.gains:
        rows = rows[family.distance()[rows] <= max(_HOPE * max(family.gains[-2:]), _NEAR_MISS)]
    return _moved(family, rows, rung, pursuit)


def _sweep(family: _Family, doubted: Tensor, pursuit: Pursuit) -> Tensor:
    """The first rung: on the doubted rows, and down the ranking for as long as the last fall."""
    fell = [_moved(family, pursuit.standing(doubted), 0, pursuit)[:0]]  # they are in no ranking
    ranked = _nearest(pursuit, family.distance(), len(pursuit.value))
    ranked = ranked[~torch.isin(ranked, doubted)]
    while len(rows := ranked[: family.width]):
        fell.append(_moved(family, rows, 0, pursuit))
        ranked, family.width = ranked[len(rows) :], 2 * family.width
        if not fell[-1][len(rows) // 2 :].any():
            break
    family.gains = [max(family.gains, default=0)]
    return torch.cat(fell)


def _moved(family: _Family, rows: Tensor, rung: int, pursuit: Pursuit) -> Tensor:
    """[rows]: which of them fell."""
    if len(rows) == 0:
        return rows.bool()
    before = family.distance()[rows]
    family.move(rows, rung)
    fell = pursuit.problem.target.evaded[rows]
    if family.trusted:
        family.gains.append(float((before - family.distance()[rows].masked_fill(fell, 0)).max()))
    return fell


def _next_width(fell: Tensor, best_yield: float) -> int:
    if not fell.any():
        return int(_NARROWING_WHEN_BARREN * len(fell))
    # What a far weaker family breaks, the strong one would soon have broken for less.
    competes = fell.float().mean() >= _LEAST_SHARE_OF_THE_BEST_YIELD * best_yield
    reach = _PAST_THE_LAST_YIELD * (int(fell.nonzero().max()) + 1) if competes else 0
    if fell[len(fell) // 2 :].float().mean() >= _RICH_YIELD:
        reach = 3 * len(fell)  # its ranking has no end in sight
    return max(int(_NARROWING * len(fell)), int(reach))
