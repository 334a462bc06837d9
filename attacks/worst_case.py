"""The headline alone: successive halving over samples, for several families of attack.

Each family has a ladder of ever longer moves. Each rung goes to the samples nearest to falling:
about half as many as before, or more if the last rung broke samples far down its ranking. So a
family that yields stays wide, and one that does not soon costs little. All are tried, since each
alone is badly wrong on some published model.

A stand-in gradient that breaks samples in a short trial gets families of its own, beside these.
"""

import math
from functools import partial
from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from bench import Params, Problem

from .blur import can_blur
from .decisions import decision_search
from .families import RICH_YIELD, Family, advance, next_width, sweep, while_it_yields
from .ladders import BLURS, CLIMBS, DECISIONS, SEARCHES, WALKS, Moves
from .leaves import search_leaves, share_for_other_moves
from .noise import through_noise
from .pursuit import Pursuit
from .tables import cross_planes

_DETOUR_WIDTH = 3
_OUTCLASSED = 2
_MOST_STAND_INS = 3
_MOST_ENCORES = 6
_ROUGH_RUNGS = 3
_SWEEP_WIDTH = 6
_QUERIES_OF_A_CHECK = 8


class EffortParams(Params):
    effort: PositiveFloat = 1.0
    """Scales the length of every move."""


class WorstCaseParams(EffortParams):
    precision: Literal["auto", "float32"] = "auto"
    """`auto` makes the first, wide moves in bfloat16 where that is faster and steers as well."""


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
        families += _for_the_blind(own, doubted)
    else:
        families = _families(own, climbers, helpful, effort, fewest)
    for rung in range(max(family.rungs for family in families)):
        if rung == _ROUGH_RUNGS:
            pursuit.sharpen()
        active = [family for family in families if rung < family.rungs]
        fallen = [
            sweep(one, doubted, pursuit)
            if one.trusted and not rung
            else advance(one, rung, pursuit)
            for one in active
        ]
        if len(pursuit.standing()) == 0:
            break
        best_share = max(fell.sum() / max(len(fell), 1) for fell in fallen)
        for family, fell in zip(active, fallen, strict=True):
            family.width = max(family.spread * fewest, next_width(fell, float(best_share)))
            if not family.patient and family.last_yield < rung:
                family.rungs = 0
            if rung == family.rungs - 1 and fell.sum() > max(1, RICH_YIELD * len(fell)):
                while_it_yields(family, [rung] * _MOST_ENCORES, pursuit)
    for moves in idle:
        last_call = Family(moves.climb, moves.gap, len(CLIMBS), fewest)
        while_it_yields(last_call, range(len(CLIMBS)), pursuit)
    for moves in climbers + helpful if problem.labels.exclusive else []:
        detour = Family(moves.detour, moves.gap, _MOST_ENCORES, _DETOUR_WIDTH * fewest)
        while_it_yields(detour, range(_MOST_ENCORES), pursuit)
    for moves in climbers + helpful + idle:
        # A stand-in ranks samples less surely than an honest gradient.
        width = fewest * (1 if moves is own else _DETOUR_WIDTH)
        finish = Family(moves.finish, moves.gap, _MOST_ENCORES, width)
        while_it_yields(finish, range(_MOST_ENCORES), pursuit)
    pursuit.borrow()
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


def _trusting_families(own: Moves, fewest: int) -> list[Family]:
    """With an honest gradient, the ranking is good, and all but the climbs start narrow."""
    pursuit, few = own.pursuit, _SWEEP_WIDTH * fewest
    family = partial(Family, distance=own.gap, trusted=True)
    # A longer walk only tries other goals, so it is of no use where the likeliest ones fail.
    past_the_probe = family(
        lambda rows, at: own.walk(rows, at + 1), rungs=len(WALKS), width=few, patient=False
    )
    return [
        family(own.climb, rungs=len(CLIMBS), width=max(few, len(pursuit.standing()) // 2)),
        *_blurs([own], few),
        family(own.search, rungs=len(SEARCHES), width=2 * few),
        *([past_the_probe] if pursuit.walker else []),
    ]


def _for_the_blind(own: Moves, doubted: Tensor) -> list[Family]:
    """A whole ladder of queries for the samples that have no gradient at all."""
    if len(doubted) == 0 or (seeing := own.pursuit.has_gradient(doubted)).all():
        return []
    blind, search = doubted[~seeing], partial(own.search, alone=True)
    return [Family(search, own.gap, len(SEARCHES), len(blind), among=blind)]


def _blurs(climbers: list[Moves], width: int) -> list[Family]:
    return [
        Family(moves.blur, moves.gap, len(BLURS), width, trusted=True)
        for moves in climbers
        if can_blur(moves.pursuit.problem.ball)
    ]


def _families(
    own: Moves, climbers: list[Moves], helpful: list[Moves], effort: float, fewest: int
) -> list[Family]:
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
        *(Family(moves.climb, moves.gap, len(CLIMBS), width) for moves in climbers),
        *(Family(moves.climb, moves.gap, len(CLIMBS), width, spread) for moves in helpful),
        *(
            Family(partial(m.search, alone=alone), m.gap, len(SEARCHES), width, 1 + alone)
            for m in searchers
        ),
        *(Family(moves.walk, moves.reach, 1 + len(WALKS), width) for moves in walkers),
        *_blurs(climbers + best, _SWEEP_WIDTH * fewest),
        *([_by_decisions(pursuit.problem, effort)] if flat else []),
    ]


def _by_decisions(problem: Problem, effort: float) -> Family:
    search = decision_search(problem)

    def move(rows: Tensor, rung: int) -> None:
        search.run(rows, math.ceil(effort * DECISIONS[rung] * problem.budget.queries))

    return Family(move, lambda: search.distance, len(DECISIONS), len(problem.x))
