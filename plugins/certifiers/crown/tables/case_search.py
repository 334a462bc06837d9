"""Branch and bound over one sample's categories, whole numbers and relations.

Each case is bounded as a convex region. That region also holds points that are no rows, so an
evasion in it may only show where the case has to be split.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import bench

from ..branch_and_bound import Finding
from ..regions import Region
from .case_region import CaseRegion, completed
from .cases import Case, Neighbourhood

_COST_OF_A_CASE = 4
"""In branches, beside those that its bounds take."""
_WITH_OPEN_CHOICES = 0.05
"""The share of the branches for a case with choices. Splitting those gains more than neurons."""
_FEW_FEATURES, _BEFORE_HALVING = 4, 512
"""Where so few features vary, halving one gains more than further branches on neurons."""
_RETREATS = (1.0, 1 - 1e-4, 0.99, 0.7)
"""Shares of a move of the real features. The region is a little wider than the judge's ball."""


@dataclass(frozen=True)
class CaseSearch:
    ball: bench.TableBall
    """Of this sample alone."""
    x: Tensor
    """[1, inputs]"""
    decide: Callable[[Region, float], Finding]
    """Bounds the network on a region, with that many branches."""
    strength: Callable[[Tensor], Tensor]
    """[N] from inputs [N, inputs]: at least 0 where they evade."""

    def run(self, reach: float, branches: float) -> Finding:
        """An evasion that it returns is a point of the ball, in the place of an input."""
        around = Neighbourhood(self.ball.domain, self.ball.norm, self.x[0], reach)
        waiting, suspect = [around.whole()], None
        while waiting:
            if (case := around.narrowed(waiting.pop())) is None:
                continue
            if branches <= 0:
                return Finding(False, self._for_the_judge(suspect))
            region = CaseRegion(around, case)
            given = _branches_for(case, region, branches)
            found = self.decide(completed(region, around.domain, case), given)
            branches -= _COST_OF_A_CASE + given * found.spent
            if found.certified:
                continue
            parts: list[Case] = []
            if found.evasion is not None:
                suspect = found.evasion
                values = around.domain.values(suspect[None])[0].clamp(case.low, case.high)
                if (row := self._evasion_near(values, around.nearest(case))) is not None:
                    return Finding(False, row)
                parts = _by_relation(around, case, values)
                parts = parts or self._by_choice(around, case, region)
                parts = parts or _by_number(around, case, values)
            parts = parts or self._by_choice(around, case, region)
            if not parts and found.evasion is None and found.spent >= 1:
                parts = _halves(around, case, case.low < case.high)
            if not parts:
                return Finding(False, self._for_the_judge(suspect))
            waiting += parts
        return Finding(True)

    def _evasion_near(self, values: Tensor, nearest: Tensor) -> Tensor | None:
        """The point of a row near those values that evades, and that the judge admits."""
        domain, way = self.ball.domain, values - nearest
        retreats = way * way.new_tensor(_RETREATS)[:, None]
        moves = [torch.where(domain.is_whole, end, retreats) for end in (way.round(), way.trunc())]
        x = domain.inputs(nearest + torch.cat(moves))
        points, origin = self.ball.origin_of(x), self.ball.origin_of(self.x).expand(len(x), -1)
        fine = domain.admits(x, self.x.expand_as(x)) & self.ball.contains(points, origin)
        strength, best = self.strength(x.double()).masked_fill(~fine, -torch.inf).max(0)
        return points[best] if strength >= 0 else None

    def _for_the_judge(self, x: Tensor | None) -> Tensor | None:
        """The judge mends a point that is no row, after which it may still evade."""
        if x is None:
            return None
        return self.ball.project(*(self.ball.origin_of(at) for at in (x[None].float(), self.x)))[0]

    def _by_choice(self, around: Neighbourhood, case: Case, region: CaseRegion) -> list[Case]:
        """Splits the feature whose choice matters most: at its clean value, or else in half."""
        if not len(region.choosing):
            return []
        strengths = self.strength(region.centre + region.moves).nan_to_num()[region.options]
        feature = int(region.choosing[(strengths.amax(1) - strengths.amin(1)).argmax()])
        low, high = case.low[feature], case.high[feature]
        if low <= around.start[feature] <= high and around.order < torch.inf:
            return list(around.switched(case, feature))
        return list(around.split(case, feature, (low + high) / 2))


def _branches_for(case: Case, region: CaseRegion, left: float) -> float:
    if len(region.choosing):
        return _WITH_OPEN_CHOICES * left
    return min(left, _BEFORE_HALVING) if (case.low < case.high).sum() <= _FEW_FEATURES else left


def _by_relation(around: Neighbourhood, case: Case, values: Tensor) -> list[Case]:
    """A case for each way to keep a clause that the values break, and that is not assumed yet."""
    relations = around.domain.relations
    for clause in relations.clauses[relations.broken(values)]:
        options = clause[around.possible(case)[clause]].unique().tolist()
        if set(options).isdisjoint(case.assumed):
            return [replace(case, assumed=(*case.assumed, at)) for at in options]
    return []


def _by_number(around: Neighbourhood, case: Case, values: Tensor) -> list[Case]:
    """Splits a whole number at its fraction, or else halves a feature of a broken relation."""
    domain = around.domain
    fractions = (values - values.round()).abs() * domain.is_whole / domain.spans
    if fractions.any():
        feature = int(fractions.argmax())
        return list(around.split(case, feature, values[feature]))
    return _halves(around, case, domain.relations.involved[domain.relations.broken(values)].any(0))


def _halves(around: Neighbourhood, case: Case, features: Tensor) -> list[Case]:
    """Halves the widest of the marked features."""
    widths = (case.high - case.low) * features / around.domain.spans
    if not widths.any():
        return []
    feature = int(widths.argmax())
    return list(around.split(case, feature, (case.low[feature] + case.high[feature]) / 2))
