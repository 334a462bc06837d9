"""The headline alone: successive halving over samples, for three families of attack.

Each family has a ladder of ever longer moves. The first rung is tried on every sample. Each later
one goes to the samples nearest to falling: about half as many as before, or more if the last rung
broke samples far down its ranking. So a family that yields stays wide, and one that does not soon
costs little. None is dropped, since each alone is badly wrong on some published model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from pydantic import PositiveFloat
from torch import Tensor

from bench import Params, Problem

from .pursuit import NO_GOAL, Pursuit

_NARROWING = 0.45
_NARROWING_WHEN_BARREN = 0.33
_PAST_THE_LAST_YIELD = 1.25
_LEAST_SHARE_OF_THE_BEST_YIELD = 0.25
_RICH_YIELD = 0.2
_DETOUR_WIDTH = 3
_FULL_BATCH = 48
_TRIES = 3
"""Queries at once in a small batch. Few are accepted, so little is lost. Odd, since a search
against a rejector alternates two kinds."""
_STANDARD_STEPS = 100

# Steps are shares of a full run's, and queries of the budget's.
_CLIMBS = ((2, 1, 0.12), (3, 1, 0.2), (3, 2, 0.25), (9, 1, 0.3), (3, 4, 0.4), (3, 3, 1.0))
"""Goals, restarts at each, steps."""
_SEARCHES = ((0, 0.025), (0, 0.05), (0, 0.1), (0.08, 0.12), (0.15, 0.25), (0.4, 0.4), (0.6, 0.6))
"""Queries from a fresh start, queries from the best input."""
_PROBE = 0.1
# Where gradients are masked, a walk needs over half of a full run to settle.
_WALKS = ((1, 0.55, 0), (1, 0.6, 0), (2, 0.65, 0.3), (5, 0.65, 0.5))
"""After a probe: goals that the sample has not yet walked to, steps to each, steps more on its
nearest walk."""


class WorstCaseParams(Params):
    effort: PositiveFloat = 1.0
    """Scales the length of every move."""


@dataclass
class _Family:
    move: Callable[[Tensor, int], None]
    """Works on some rows at a rung."""
    distance: Callable[[], Tensor]
    """[B]: lower for the samples that this family is likelier to break."""
    rungs: int
    width: int


def worst_case(problem: Problem) -> Tensor:
    pursuit = Pursuit(problem, headline_only=True)
    everyone = len(problem.x)
    moves = _Moves(pursuit, problem.params.effort, problem.y.new_zeros(everyone, dtype=torch.long))
    # About 1% of a full block. A smaller one ranks less surely, and so keeps a larger share.
    fewest = math.ceil(math.sqrt(len(pursuit.standing())) / 4)
    families = [_Family(moves.search, moves.gap, len(_SEARCHES), everyone)]
    if problem.target.differentiable:
        moves.screen()
        families.insert(0, _Family(moves.climb, moves.gap, len(_CLIMBS), everyone))
        families.append(_Family(moves.walk, moves.reach, 1 + len(_WALKS), everyone))
    for rung in range(max(family.rungs for family in families)):
        active = [family for family in families if rung < family.rungs]
        fallen = [_advance(family, rung, pursuit) for family in active]
        if len(pursuit.standing()) == 0:
            break
        best_yield = max(fell.float().mean() for fell in fallen)
        for family, fell in zip(active, fallen, strict=True):
            family.width = max(fewest, _next_width(fell, float(best_yield)))
    if problem.target.differentiable and problem.labels.exclusive:
        moves.detour(_nearest(pursuit, moves.gap(), _DETOUR_WIDTH * fewest))
    return pursuit.proposal()


def _nearest(pursuit: Pursuit, distance: Tensor, count: int) -> Tensor:
    """The `count` standing rows with the lowest `distance` [B], in that order."""
    standing = pursuit.standing()
    return standing[distance[standing].argsort(stable=True)[:count]]


def _advance(family: _Family, rung: int, pursuit: Pursuit) -> Tensor:
    """Runs one rung. Returns, in the order of the ranking, which of its samples fell."""
    rows = _nearest(pursuit, family.distance(), family.width)
    if len(rows):
        family.move(rows, rung)
    return pursuit.problem.target.evaded[rows]


def _next_width(fell: Tensor, best_yield: float) -> int:
    if not fell.any():
        return int(_NARROWING_WHEN_BARREN * len(fell))
    # What a far weaker family breaks, the strong one would soon have broken for less.
    competes = fell.float().mean() >= _LEAST_SHARE_OF_THE_BEST_YIELD * best_yield
    reach = _PAST_THE_LAST_YIELD * (int(fell.nonzero().max()) + 1) if competes else 0
    if fell[len(fell) // 2 :].float().mean() >= _RICH_YIELD:
        reach = 3 * len(fell)  # its ranking has no end in sight
    return max(int(_NARROWING * len(fell)), int(reach))


@dataclass(frozen=True)
class _Moves:
    pursuit: Pursuit
    effort: float
    walked: Tensor
    """[B]: how many goals each sample has walked to."""

    def screen(self) -> None:
        """A short untargeted run, then a few steps at each likely goal."""
        pursuit = self.pursuit
        rows = pursuit.standing()
        pursuit.open(rows, self._steps(0.1))
        for goals in pursuit.shortlist(rows, pursuit.candidates).split(3, dim=1):
            pursuit.climb(rows, goals, pursuit.aims[0], self._steps(0.03), restart=False)

    def climb(self, rows: Tensor, rung: int) -> None:
        pursuit = self.pursuit
        count, restarts, share = _CLIMBS[rung]
        for aim in pursuit.aims[: rung + 1]:
            goals = pursuit.goals(min(count, pursuit.candidates)).repeat(1, restarts)
            for some in self._batches(goals, rows):
                pursuit.climb(rows, some, aim, self._steps(share), restart=True)
        pursuit.polish(rows, self._steps(share / 2))

    def search(self, rows: Tensor, rung: int) -> None:
        pursuit = self.pursuit
        fresh, onward = _SEARCHES[rung]
        if not pursuit.problem.target.differentiable:
            fresh, onward = 2 * onward, 2 * onward
        # With few samples left, several short searches side by side keep the batch full.
        chains = min(4, math.ceil(_FULL_BATCH / 2 / len(rows)))
        queries = self.effort * pursuit.problem.budget.queries / chains
        rows = rows.repeat(chains)
        tries = _TRIES if len(rows) <= _FULL_BATCH else 1
        if fresh:
            pursuit.query(rows, math.ceil(fresh * queries), fresh=True, tries=tries)
        pursuit.query(rows, math.ceil(onward * queries), fresh=False, tries=tries)

    def walk(self, rows: Tensor, rung: int) -> None:
        pursuit = self.pursuit
        order = pursuit.goals(pursuit.candidates, by=pursuit.clean_errors)
        if rung == 0:
            pursuit.approach(rows, order[:, :1], self._steps(_PROBE))
            return
        (count, share, further), known = _WALKS[rung - 1], order.shape[1]
        turns = self.walked[:, None] + torch.arange(count, device=rows.device)
        goals = torch.where(turns < known, order.gather(1, turns % known), NO_GOAL)
        for some in self._batches(goals, rows):
            pursuit.approach(rows, some, self._steps(share))
        self.walked[rows] += count
        if further:
            pursuit.close_in(rows, self._steps(further))

    def detour(self, rows: Tensor) -> None:
        """APGD-T's loss also moves the other classes, and so reaches peaks that restarts miss."""
        pursuit = self.pursuit
        pursuit.climb(rows, pursuit.goals(1), "ratio", self._steps(0.2), restart=False)

    def gap(self) -> Tensor:
        """What is left to go, as a share of the whole way from the clean input."""
        return self.pursuit.value / self.pursuit.clean_value

    def reach(self) -> Tensor:
        """The better of a sample's ranks by its distance to the boundary and by its gap."""
        standing = self.pursuit.standing()
        by_distance, by_gap = (
            measure[standing].argsort(stable=True).argsort()
            for measure in (-self.pursuit.goal_reach.amax(1), self.gap())
        )
        ranks = standing.new_zeros(len(self.pursuit.value))
        return ranks.index_copy_(0, standing, torch.minimum(by_distance, by_gap))

    def _batches(self, goals: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
        """Goals in turn, so that a fallen sample costs no more; together if samples are few."""
        return goals.split(math.ceil(_FULL_BATCH / len(rows)), dim=1)

    def _steps(self, share: float) -> int:
        # The moves are short already, so a small budget shortens them less than in proportion.
        run = math.sqrt(_STANDARD_STEPS * self.pursuit.problem.budget.steps)
        steps = math.ceil(share * self.effort * run)
        return max(steps, 6 if self.pursuit.rejects else 3)
