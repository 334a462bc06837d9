"""The ever longer moves of each family of `worst-case`. A rung is a place on such a ladder."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .batches import runs_at_once
from .pursuit import NO_GOAL, Pursuit

_FULL_BATCH = 48
_TRIES = 3
"""Queries at once in a small batch. Few are accepted, so little is lost. Odd, since a search
against a rejector alternates two kinds."""
_STANDARD_STEPS = 100

# Steps are shares of a full run's, and queries of the budget's.
CLIMBS = ((2, 1, 0.12), (3, 1, 0.2), (3, 2, 0.25), (9, 1, 0.3), (3, 4, 0.4), (3, 3, 1.0))
"""Goals, restarts at each, steps."""
BLURS = ((1, 0.3, 1.0), (2, 0.4, 1.0), (3, 0.5, 0.7), (6, 0.5, 1.0), (2, 1.5, 0.8))
"""Goals, steps, and the noise's first width as a share of the box."""
SEARCHES = ((0, 0.025), (0, 0.05), (0, 0.1), (0.08, 0.12), (0.15, 0.25), (0.4, 0.4), (0.6, 0.6))
"""Queries from a fresh start, queries from the best input."""
DECISIONS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.0)
"""Queries, each rung going on from the last."""
_PROBE = 0.1
# Where gradients are masked, a walk needs over half of a full run to settle.
WALKS = ((1, 0.55, 0), (1, 0.6, 0), (2, 0.65, 0.3), (5, 0.65, 0.5))
"""After a probe: goals that the sample has not yet walked to, steps to each, steps more on its
nearest walk."""


@dataclass(frozen=True)
class Moves:
    pursuit: Pursuit
    effort: float
    walked: Tensor
    """[B]: how many goals each sample has walked to."""

    @classmethod
    def of(cls, pursuit: Pursuit, effort: float) -> "Moves":
        return cls(pursuit, effort, torch.zeros_like(pursuit.value, dtype=torch.long))

    def open(self) -> int:
        """A short untargeted run. Returns how many samples fell."""
        rows = self.pursuit.standing()
        self.pursuit.open(rows, self._steps(0.1))
        return len(rows) - len(self.pursuit.standing())

    def trial(self) -> int:
        """`open`, and then a turn to the margin if there is one."""
        before = len(self.pursuit.standing())
        self.open()
        if self.pursuit.rejects:
            self.pursuit.polish(self.pursuit.standing(), self._steps(0.1))
        return before - len(self.pursuit.standing())

    def screen(self) -> None:
        """A few steps at each likely goal."""
        pursuit = self.pursuit
        rows = pursuit.standing()
        for goals in pursuit.shortlist(rows, pursuit.candidates).split(3, dim=1):
            pursuit.climb(rows, goals, pursuit.aims[0], self._steps(0.03), restart=False)

    def climb(self, rows: Tensor, rung: int) -> None:
        pursuit = self.pursuit
        count, restarts, share = CLIMBS[rung]
        for aim in pursuit.aims[: rung + 1]:
            goals = pursuit.goals(min(count, pursuit.candidates)).repeat(1, restarts)
            for some in self._batches(goals, rows):
                pursuit.climb(rows, some, aim, self._steps(share), restart=True)
        pursuit.polish(rows, self._steps(share / 2))

    def blur(self, rows: Tensor, rung: int) -> None:
        count, share, width = BLURS[rung]
        for goals in self._batches(self.pursuit.goals(min(count, self.pursuit.candidates)), rows):
            self.pursuit.blur(rows, goals, self._steps(share), width)

    def search(self, rows: Tensor, rung: int, alone: bool = False) -> None:
        """`alone` says that no gradient helps, so that queries get its share too."""
        pursuit = self.pursuit
        fresh, onward = SEARCHES[rung]
        if alone:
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
        (count, share, further), known = WALKS[rung - 1], order.shape[1]
        turns = self.walked[:, None] + torch.arange(count, device=rows.device)
        goals = torch.where(turns < known, order.gather(1, turns % known), NO_GOAL)
        for some in self._batches(goals, rows):
            pursuit.approach(rows, some, self._steps(share))
        self.walked[rows] += count
        if further:
            pursuit.close_in(rows, self._steps(further))

    def detour(self, rows: Tensor, rung: int) -> None:
        """APGD-T's loss also moves the other classes, and so reaches peaks that restarts miss."""
        pursuit = self.pursuit
        if rung == 0:
            pursuit.climb(rows, pursuit.goals(1), "ratio", self._steps(0.2), restart=False)
            return
        for goals in self._batches(pursuit.goals(min(3 * rung, pursuit.candidates)), rows):
            pursuit.climb(rows, goals, "ratio", self._steps(0.5), restart=True)

    def finish(self, rows: Tensor, _rung: int) -> None:
        """For near misses, where Auto-PGD's steps stall on kinks and rough ground."""
        self.pursuit.glide(rows, self.pursuit.goals(1).repeat(1, 2), self._steps(0.6))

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
        full = _FULL_BATCH * runs_at_once(self.pursuit.problem.x)
        return goals.split(math.ceil(full / len(rows)), dim=1)

    def _steps(self, share: float) -> int:
        # The moves are short already, so a small budget shortens them less than in proportion.
        run = math.sqrt(_STANDARD_STEPS * self.pursuit.problem.budget.steps)
        steps = math.ceil(share * self.effort * run)
        return max(steps, 6 if self.pursuit.rejects else 3)
