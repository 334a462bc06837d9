"""Changes to tabular samples, in shares of each feature's range."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ...data.domain import Domain
from ...data.tabular.domain import TableDomain
from ..ball import Ball
from .repair import repaired, withdrawn

_LIFTS = (0.5, 0.25, 0.02, 0.0)
"""From rounding to the nearest whole number, to rounding towards the start."""
_RETREATS = (1.0, 0.8, 0.55, 0.3)
"""Shares of a move that a repair is tried on, since it may need some of ε itself."""
_FLOAT32 = 2e-7


def with_room(radius: Tensor) -> Tensor:
    """A part of the judge's slack, so that rounding does not cost a whole step."""
    return radius * (1 + 2e-6) + 2e-7


def inwards(exact: Tensor, start: Tensor) -> Tensor:
    """The float32 next to `exact` that is no further from `start`."""
    near = exact.float()
    return torch.where(
        (near - start).abs() > (exact - start).abs(), near.nextafter(start.float()), near
    )


@dataclass(frozen=True, kw_only=True)
class _Room(Domain):
    below: Tensor
    above: Tensor

    def limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.below, self.above


@dataclass(frozen=True)
class Moves:
    """A *move* is [B, features] of signed shares. A category goes from 0 to 1, towards `goal`."""

    norm: Ball
    domain: TableDomain
    start: Tensor
    """[B, features]: the clean values."""
    goal: Tensor
    radius: Tensor
    """[B]"""

    def at(self, rows: Tensor) -> "Moves":
        return replace(self, start=self.start[rows], goal=self.goal[rows], radius=self.radius[rows])

    def length(self, move: Tensor) -> Tensor:
        return self.norm.length(move.float()).double()

    def to(self, values: Tensor) -> Tensor:
        """The move that ends at `values`."""
        return self.domain.shares(values, self.start)

    @cached_property
    def room(self) -> tuple[Tensor, Tensor]:
        """The lowest and the highest move."""
        low, high = self._limits
        category, spans = self.domain.is_category, self.domain.spans
        return (
            ((low - self.start) / spans).masked_fill(category, 0),
            torch.where(category, self.to(self.goal.clamp(low, high)), (high - self.start) / spans),
        )

    def filled(
        self, kept: Tensor, free: Tensor, choose: Callable[[Ball, Tensor], Tensor]
    ) -> Tensor:
        """`kept`, and what `choose(ball, origin)` makes of the rest of ε in `free` features."""
        kept = kept * ~free
        below, above = ((side * free).float() for side in self.room)
        room = _Room(below=below, above=above)
        ball = replace(self.norm, eps=self._left(self.length(kept)).float(), domain=room)
        return kept + choose(ball, torch.zeros_like(below))

    def switched(self, worth: Tensor, most: Tensor | None = None) -> Tensor:
        """The whole move of each switch with a `worth` other than 0, best first, while ε lasts."""
        whole = torch.where(worth > 0, self.room[1], self.room[0]) * self.domain.is_switch
        worth = worth * whole
        if not worth.any():
            return worth
        rank = worth.argsort(dim=1, descending=True, stable=True).argsort(1)
        counts = torch.arange(1, int((worth > 0).sum(1).max()) + 1)
        taken = whole * (worth > 0) * (rank < counts[:, None, None])
        lengths = self.length(taken.flatten(0, 1)).view(len(counts), -1)
        fitting = (lengths <= with_room(self.radius)).sum(0)
        fitting = fitting if most is None else fitting.minimum(most)
        return whole * (worth > 0) * (rank < fitting[:, None])

    def settled(self, move: Tensor, gain: Tensor | None = None) -> Tensor:
        """The values of an input that exists, within ε. A repair keeps near, or goes by `gain`."""
        values = self._rounded(move)
        if self.domain.stated and (broken := self.domain.relations.broken(values).any(1)).any():
            its_gain = None if gain is None else gain[broken]
            values[broken] = self.at(broken)._mended(move[broken], its_gain)
        return values

    @cached_property
    def _limits(self) -> tuple[Tensor, Tensor]:
        """The lowest and the highest value that one feature reaches on its own."""
        low, high = self.domain.allowed(self.start)
        if self.norm.counts:
            return low, high
        alone = self.length(torch.eye(self.start.shape[1]))
        steps = (with_room(self.radius)[:, None] / alone * self.domain.spans).floor()
        free = ~self.domain.is_whole | (self.domain.is_category & (steps > 0))
        steps = steps.masked_fill(free, torch.inf)
        return low.maximum(self.start - steps), high.minimum(self.start + steps)

    def _left(self, spent: Tensor) -> Tensor:
        if self.norm.order == math.inf:
            return self.radius
        power = self.norm.order or 1  # the triangle inequality holds in any norm
        return (self.radius**power - spent**power).clamp_min(0) ** (1 / power)

    def _rounded(self, move: Tensor) -> Tensor:
        domain, values = self.domain, self.start
        size, longest = move.abs() * domain.spans * (1 + _FLOAT32), with_room(self.radius)
        pending = torch.ones_like(longest, dtype=torch.bool)
        for lift in _LIFTS:
            steps = torch.where(domain.is_whole, (size + lift).floor(), size)
            way = torch.where(domain.is_category, self.goal - self.start, move.sign())
            found = inwards((self.start + way * steps).clamp(*self._limits), self.start).double()
            fits = pending & (self.length(self.to(found)) <= longest)
            values, pending = torch.where(fits[:, None], found, values), pending & ~fits
            if not pending.any():
                break
        return values

    def _mended(self, move: Tensor, gain: Tensor | None) -> Tensor:
        count, domain = len(move), self.domain
        rows = torch.arange(count).repeat(len(_RETREATS))
        copies, wanted = self.at(rows), move[rows]

        def worth(candidates: Tensor, at: Tensor) -> Tensor:
            moves = domain.shares(candidates, copies.start[at, None])
            if gain is None:
                score = -(moves - wanted[at, None]).square().sum(2)
            else:
                score = (moves * gain[rows[at], None]).sum(2)
            lengths = self.length(moves.flatten(0, 1)).view_as(score)
            beyond = lengths > with_room(copies.radius[at, None])
            return score - beyond * 1e6 * (1 + lengths)

        shares = torch.tensor(_RETREATS).repeat_interleave(count)[:, None]
        tries = copies._rounded(torch.where(domain.is_switch & (shares > 0.5), 1, shares) * wanted)
        mended = withdrawn(domain, repaired(domain, tries, *copies._limits, worth), copies.start)
        safe = withdrawn(domain, tries[:count], self.start)
        candidates = torch.stack([safe, *mended.split(count)], 1)
        return candidates[torch.arange(count), worth(candidates, rows[:count]).argmax(1)]
