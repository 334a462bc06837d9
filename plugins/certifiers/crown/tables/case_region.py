"""A case of a table as a region of the model's inputs, in which whole numbers are relaxed."""

import copy
import math
from functools import cached_property

import torch
from torch import Tensor

import bench

from ..regions import Cube, Diamond, Least, Region
from .blurred_region import BlurredRegion
from .cases import Case, Neighbourhood
from .clipped_sphere import ClippedSphere
from .cut_region import CutRegion

_TENSORS = ("centre", "low", "high", "moves", "_zero", "_spans", "_nearest")


class CaseRegion(Region):
    """Numbers move in a plain region, in shares of their ranges. The other features *choose*.

    Those are the categories, and the numbers that cost 1 however they change. Each takes one of its
    `moves`, so linear functions have their exact minima.
    """

    def __init__(self, around: Neighbourhood, case: Case) -> None:
        domain, nearest = around.domain, around.nearest(case)
        owner, position = domain.owner, domain.position
        is_category, varies = domain.is_category[owner], case.low < case.high
        centre = torch.where(is_category, position == nearest[owner], nearest[owner])
        allowed = (case.low[owner] <= position) & (position <= case.high[owner])
        low = torch.where(is_category, allowed & ~varies[owner], case.low[owner])
        high = torch.where(is_category, allowed, case.high[owner])
        given = domain.given(torch.stack([centre, low, high]))
        super().__init__(given[0], math.inf, given[1], given[2])

        costly = around.is_switch & (nearest == around.start) & (around.order < math.inf)
        self.choosing = (varies & (domain.is_category | costly)).nonzero()[:, 0]
        """The features that choose."""
        moves, self.options = _moves(around, self.choosing, centre, low, high)
        self.moves = domain.given(moves)
        self._costly = costly[self.choosing]

        sliding = varies & ~domain.is_category & ~costly
        self._at = domain.given(sliding[owner][None])[0].nonzero()[:, 0]
        self._zero, self._spans = around.start[sliding], domain.spans[sliding]
        ends = torch.stack([case.low, case.high, nearest])[:, sliding]
        below, above, self._nearest = (ends - self._zero) / self._spans
        self._order, left = around.order, around.budget - float(around.costs(nearest).sum())
        self._most = min(int(self._costly.sum()), max(0, math.floor(left)))
        self._shares: dict[int, Region]
        """By the number of costly choices: where the numbers can go with the rest of ε."""
        if around.order in (1, 2) and sliding.any():
            self._shares = {
                count: _ball(around.order, self._nearest, max(0, left - count), below, above)
                for count in range(self._most + 1)
            }
        else:
            self._shares = {self._most: Cube(self._nearest, math.inf, below, above)}
            self.is_box = not len(self.choosing)
        self._left = max(0, left)

    @cached_property
    def single(self) -> "CaseRegion":
        single = copy.copy(self)
        for name in _TENSORS:
            setattr(single, name, getattr(self, name).float())
        single._shares = {count: region.single for count, region in self._shares.items()}
        return single

    def point(self, a: Tensor) -> Tensor:
        if len(self.choosing):
            return self.least(a).point
        return self._inputs(self._shares[0].point(a[:, self._at] * self._spans))

    def least(self, a: Tensor) -> Least:
        """Its curvature is for distances in shares."""
        slope = a[:, self._at] * self._spans
        found = [region.least(slope) for region in self._shares.values()]
        constant = a @ self.centre - slope @ self._nearest
        if not len(self.choosing):
            value, point, held, curvature = found[0]
            held = torch.zeros_like(a).index_copy_(1, self._at, held / self._spans)
            return Least(constant + value, self._inputs(point), held, curvature)
        # No change is above 0, since each feature's first option is to stay.
        change, option = (a @ self.moves.T)[:, self.options].min(2)
        rank = change.masked_fill(~self._costly, math.inf).argsort(1).argsort(1)
        counts = torch.tensor(list(self._shares))
        taken = (rank < counts[:, None, None]) | ~self._costly
        value, best = (torch.stack([one.value for one in found]) + (change * taken).sum(2)).min(0)
        rows = torch.arange(len(a))
        chosen = self.options.gather(1, (option * taken[best, rows]).T).T
        moved = a.new_zeros(len(a), len(self.moves)).scatter_(1, chosen, 1) @ self.moves
        point = self._inputs(torch.stack([one.point for one in found])[best, rows]) + moved
        return Least(constant + value, point, torch.zeros_like(a), torch.zeros_like(value))

    def ranges(self, rows: Tensor, least: Least, room: Tensor) -> tuple[Tensor, Tensor]:
        if len(self.choosing) or not len(self._at):
            return super().ranges(rows, least, room)
        point, slope = self._in_shares(least.point), least.slope[:, self._at] * self._spans
        own = Least(least.value, point, slope, least.curvature)
        return self._shares[0].ranges(rows[..., self._at] * self._spans, own, room)

    def inside(self, x: Tensor) -> Tensor:
        """Mixtures of choices remain, and are not charged."""
        x = x.clamp(self.low, self.high)
        if self._order not in (1, 2):
            return x
        way = self._in_shares(x) - self._nearest
        if self._order == 1:
            part = self._left / way.abs().sum(1)
        else:  # the root of |nearest + part·way|² − |nearest|² = left
            along = way @ self._nearest
            part = self._left / (along + (along**2 + self._left * way.square().sum(1)).sqrt())
        shares = self._nearest + part.nan_to_num(0).clamp_max(1)[:, None] * way
        return x.index_copy(1, self._at, self._zero + shares * self._spans)

    def _in_shares(self, x: Tensor) -> Tensor:
        return (x[:, self._at] - self._zero) / self._spans

    def _inputs(self, shares: Tensor) -> Tensor:
        x = self.centre.repeat(len(shares), 1)
        return x.index_copy_(1, self._at, torch.addcmul(self._zero, shares, self._spans))


def completed(region: Region, domain: bench.TableDomain, case: Case) -> Region:
    """With the inequalities that the case assumes, and the drift of a pipeline's numbers."""
    relations, sizes = domain.relations, case.low.abs().maximum(case.high.abs())
    varying = relations.weights[:, case.low < case.high].count_nonzero(1)
    varying[relations.undecided(case.low)] = 0
    # Narrowing the box has taken care of those on one feature.
    if cuts := [at for at in case.assumed if varying[at] > 1]:
        per_input = torch.where(domain.is_category[domain.owner], domain.position, 1)
        weights = domain.given(relations.weights[cuts][:, domain.owner] * per_input)
        offsets = weights.new_tensor([relations.inequalities[at].offset for at in cuts])
        leeway = relations.leeway(sizes)[cuts]
        region = CutRegion(region, weights, 2 * leeway - offsets)  # twice, for its own rounding
    blur = domain.given(domain.drift(sizes)[None, domain.owner])[0]
    return BlurredRegion(region, blur) if blur.any() else region


def _ball(order: float, nearest: Tensor, left: float, low: Tensor, high: Tensor) -> Region:
    """Round 0, with `left` of the budget still unspent at the box's `nearest` point."""
    if order == 1:
        return Diamond(nearest, left, low, high)
    radius = math.sqrt(left + float(nearest.square().sum()))
    return ClippedSphere(torch.zeros_like(nearest), radius, low, high)


def _moves(
    around: Neighbourhood, choosing: Tensor, centre: Tensor, low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor]:
    """[moves, complete inputs], of which the first is 0; and each feature's own, padded with it."""
    moves, options = [torch.zeros_like(centre)[None]], []
    for feature in choosing.tolist():
        own = around.domain.owner == feature
        if around.domain.is_category[feature]:
            others = (own & (high > centre)).nonzero()
            ends = (torch.arange(len(centre)) == others).double()
        else:
            ends = torch.stack([low, high])
        first = sum(map(len, moves))
        options.append(torch.tensor([0, *range(first, first + len(ends))]))
        moves.append((ends - centre) * own)
    if not options:
        return moves[0], torch.zeros(0, 1, dtype=torch.long)
    return torch.cat(moves), torch.nn.utils.rnn.pad_sequence(options, batch_first=True)
