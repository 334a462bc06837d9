"""The rows that an attacker can make of one sample, as boxes of feature values.

Values are float64 [features], with a category as its position. Narrowing a box removes only rows
that the judge would refuse.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import bench

_ORDERS = {"l0": 0, "l1": 1, "l2": 2, "linf": math.inf}
# The judge measures lengths in float32, and may round a point outwards to a whole number.
_RELATIVE_ROOM, _ABSOLUTE_ROOM = 4e-6, 4e-7
_NARROWINGS = 4
"""Relations such as `a < b` and `b < c` narrow each other. More rounds seldom gain anything."""
_PAST_THE_LEEWAY = 1e-6
"""This share of an inequality's terms is more than the judge allows for their rounding."""


@dataclass(frozen=True)
class Case:
    low: Tensor
    high: Tensor
    assumed: tuple[int, ...] = ()
    """The inequalities that hold in it, as positions in `Relations.inequalities`."""

    def with_range(self, feature: int, low: Tensor, high: Tensor) -> "Case":
        case = replace(self, low=self.low.clone(), high=self.high.clone())
        case.low[feature], case.high[feature] = low, high
        return case


class Neighbourhood:
    """The rows within `reach` of the inputs `x` [inputs]."""

    def __init__(self, domain: bench.TableDomain, norm: str, x: Tensor, reach: float) -> None:
        self.domain, self.order = domain, _ORDERS[norm]
        self.start = domain.values(x[None])[0]
        self.reach = reach * (1 + _RELATIVE_ROOM) + _ABSOLUTE_ROOM
        self.is_switch = domain.is_switch | (self.order == 0)
        """[features]: those whose every change costs 1."""

    def whole(self) -> Case:
        ends = torch.stack([*self.domain.allowed(self.start), self.start])
        return Case(ends.amin(0), ends.amax(0))

    def nearest(self, case: Case) -> Tensor:
        return self.start.clamp(case.low, case.high)

    def costs(self, values: Tensor) -> Tensor:
        """What each feature's change takes of the `budget`. They add up, except in L∞."""
        shares = self.domain.shares(values, self.start).abs()
        shares = torch.where(self.is_switch, shares.sign(), shares)
        return shares.square() if self.order == 2 else shares

    @property
    def budget(self) -> float:
        return self.reach**2 if self.order == 2 else self.reach

    def narrowed(self, case: Case) -> Case | None:
        """With less that is out of reach or breaks a relation. None if it holds no row."""
        found = self._within_reach(case)
        for _ in range(_NARROWINGS if self.domain.stated else 0):
            related = found and self._within_relations(found)
            if related is None or related is found:
                return related
            found = self._within_reach(related)
        return found

    def possible(self, case: Case) -> Tensor:
        """[inequalities]: which hold somewhere in the case's box."""
        return ~self.domain.relations.failing(self._best_corners(case)).diagonal()

    def split(self, case: Case, feature: int, at: Tensor) -> Iterator[Case]:
        """The rows in which the feature is at most `at`, and the others."""
        below = self._floor(at.expand_as(self.start))
        yield case.with_range(feature, case.low[feature], below[feature])
        yield case.with_range(feature, self._next(below)[feature], case.high[feature])

    def switched(self, case: Case, feature: int) -> Iterator[Case]:
        """The rows in which the feature stays, falls and rises."""
        start = self.start[feature]
        yield case.with_range(feature, start, start)
        yield case.with_range(feature, case.low[feature], -self._next(-self.start)[feature])
        yield case.with_range(feature, self._next(self.start)[feature], case.high[feature])

    def _within_reach(self, case: Case) -> Case | None:
        costs = self.costs(self.nearest(case))
        others = 0 * costs if self.order == math.inf else costs.sum() - costs
        left = self.budget - others
        if (case.low > case.high).any() or (left < costs).any():
            return None
        way = (left.sqrt() if self.order == 2 else left) * self.domain.spans
        way = torch.where(self.is_switch, torch.where(left >= 1, math.inf, 0), way)
        low = -self._floor(-case.low.maximum(self.start - way))
        high = self._floor(case.high.minimum(self.start + way))
        return None if (low > high).any() else replace(case, low=low, high=high)

    def _within_relations(self, case: Case) -> Case | None:
        """Unit propagation. Returns the same object if nothing is gained."""
        relations, possible = self.domain.relations, self.possible(case)
        needed = set(case.assumed)
        for clause in relations.clauses:
            if len(options := set(clause[possible[clause]].tolist())) <= 1:
                needed |= options or {int(clause[0])}
        if not possible[list(needed)].all():
            return None
        corners, low, high = self._best_corners(case), case.low, case.high
        for at in needed:
            limit, weights = self._furthest(at, corners[at]), relations.weights[at]
            low = torch.where(weights < 0, low.maximum(limit), low)
            high = torch.where(weights > 0, high.minimum(limit), high)
        same = torch.equal(low, case.low) and torch.equal(high, case.high)
        return case if same else replace(case, low=low, high=high)

    def _best_corners(self, case: Case) -> Tensor:
        """[inequalities, features]: where each one's sum is least."""
        return torch.where(self.domain.relations.weights > 0, case.low, case.high)

    def _furthest(self, inequality: int, corner: Tensor) -> Tensor:
        """How far each feature can go from the inequality's best corner, before it fails.

        Arithmetic only guesses the first value that fails. The judge's own test confirms it.
        """
        relations = self.domain.relations
        weights, offset = relations.weights[inequality], relations.inequalities[inequality].offset
        found = torch.where(weights < 0, -math.inf, math.inf).double()
        if relations.undecided(corner)[inequality]:
            return found
        involved, sign = weights.nonzero()[:, 0], weights.sign()
        # Mirrored, so that every feature rises towards its limit.
        edge = sign * corner - (weights @ corner + offset) / weights.abs()
        past = _PAST_THE_LEEWAY * (weights.abs() @ corner.abs() + abs(offset)) / weights.abs()
        at_edge = self._floor(edge)
        guesses = torch.stack([at_edge, self._next(at_edge), self._next(self._floor(edge + past))])
        own = involved[:, None] == torch.arange(len(corner))
        tried = torch.where(own, (sign * guesses)[:, None], corner)
        fails = relations.failing(tried)[..., inequality]
        last = torch.where(fails, -self._next(-guesses)[:, involved], math.inf).amin(0)
        return found.index_put((involved,), sign[involved] * last)

    def _floor(self, values: Tensor) -> Tensor:
        """The highest that each feature can have, up to those: a whole number, or a float32."""
        near = values.float()
        real = torch.where(near > values, near.nextafter(near.new_tensor(-math.inf)), near)
        return torch.where(self.domain.is_whole, values.floor(), real)

    def _next(self, values: Tensor) -> Tensor:
        """The next above each of those, which a feature can have."""
        real = values.float().nextafter(torch.tensor(math.inf))
        return torch.where(self.domain.is_whole, values + 1, real)
