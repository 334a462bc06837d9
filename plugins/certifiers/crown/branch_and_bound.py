"""Branch and bound for one sample, a batch of branches at a time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .accepted_boxes import Accepted
from .branches import Branches
from .dual import Dual
from .dual_ascent import PRODUCTS_IN_A_STEP, Rate, optimise
from .evasion_polytopes import Evasions
from .regions import Least
from .tightening import tighten, tightening_cost
from .zonotope import Zonotope

BRANCH_COST = 5e7
"""In multiplications. A dearer branch counts as several."""
_DEAREST_TIGHTENING = 5e8
"""Beyond this, the branches that it saves cost less than it does."""
_BATCH = 256
_VALUES_AT_ONCE = 2**18
_LEAST_BATCH = 16
"""A smaller batch takes as long as this one, so it is charged as much."""
_FIRST_RATES = [0.4 * 0.85**step for step in range(12)]
_RATES = [0.5 * 0.8**step for step in range(8)]
_LAST_RATES = [0.5 * 0.95**step for step in range(40)]
_MIXTURE_RATE = 0.15
_TANGENT_RATE = 0.5
_SLOWEST = 0.02
"""A branch that cannot be split is given up once its `step_scale` falls below this."""
_NEAR = 0.5
"""In logits. Splitting neurons cannot close a box that a real output is in, or this near."""
_ROUNDING = 1e-9


class Finding(NamedTuple):
    certified: bool
    evasion: Tensor | None = None
    spent: float = 0.0
    """The share of the given branches that it took."""


@dataclass(frozen=True)
class BranchAndBound:
    zonotope: Zonotope
    evasions: Evasions

    def roots(self, ceilings: Tensor, mixture: Tensor, tangent: Tensor) -> Branches:
        zonotope, count = self.zonotope, len(ceilings)
        low, high = zonotope.low.expand(count, -1), zonotope.high.expand(count, -1)
        c = self.evasions.normal(mixture, tangent).double()
        return Branches(
            low=low,
            high=high,
            ceilings=ceilings,
            mixture=mixture,
            tangent=tangent,
            variables=Dual(zonotope, zonotope.low, zonotope.high).initial(c).float(),
            point=torch.zeros(count, zonotope.inputs),
            weight=torch.zeros(low.shape),
            step_scale=torch.ones(count, 1),
        )

    def first_round(self, roots: Branches) -> tuple[Branches, Tensor | None]:
        """The roots that stay open without a split, and an evasion if one is met."""
        left = []
        for start in range(0, len(roots), self._batch_size):
            batch = self._optimise(roots[start : start + self._batch_size], _FIRST_RATES)
            batch, least, _ = self._still_open(batch)
            left.append(batch)
            if len(batch) and (evasion := self._evasion(batch, least)[0]) is not None:
                return batch, evasion
        return Branches.joined(*left), None

    def run(self, roots: Branches, branches: float) -> Finding:
        """Searches depth first, which keeps the queue of branches short."""
        zonotope, size, waiting = self.zonotope, self._batch_size, [roots]
        tightens = tightening_cost(zonotope) <= _DEAREST_TIGHTENING
        cost = len(_RATES) * PRODUCTS_IN_A_STEP * zonotope.cost
        cost += tightening_cost(zonotope) if tightens else 0
        rates, spent, share = _FIRST_RATES, 0.0, max(1, cost / BRANCH_COST) / branches
        while waiting and spent < 1:
            batch = _take(waiting, size)
            rounds = 1
            if batch.step_scale.max() < 1:  # none can be split, so only more steps can close them
                rates, rounds = _LAST_RATES, len(_LAST_RATES) // len(_RATES)
            spent += share * rounds * max(len(batch), min(size, _LEAST_BATCH))
            batch, least, room = self._still_open(self._optimise(batch, rates))
            rates = _RATES
            if not len(batch):
                continue
            evasion, outputs = self._evasion(batch, least)
            if evasion is not None or batch.step_scale.min() < _SLOWEST:
                return Finding(False, evasion, spent)
            if tightens:
                low, high = tighten(zonotope, batch.low, batch.high, least, room)
                batch = replace(batch, low=low, high=high)
            if self.evasions.accepted is None:
                children = batch.possible().split(zonotope, tightens)
            else:
                batch, halves = self._split_boxes(self.evasions.accepted, batch, outputs)
                children = Branches.joined(
                    halves.possible(), batch.possible().split(zonotope, tightens)
                )
            if len(children):
                waiting.append(children)
        return Finding(not waiting, None, spent)

    @property
    def _batch_size(self) -> int:
        return min(_BATCH, max(4, _VALUES_AT_ONCE // len(self.zonotope.radius)))

    def _evasion(self, batch: Branches, least: Least) -> tuple[Tensor | None, Tensor]:
        """An evasion at a point where a bound is least, and the outputs at each branch's point."""
        points = self.zonotope.region.inside(torch.cat([batch.point.double(), least.point]))
        outputs = self.zonotope.run(points)
        strength, best = self.evasions.strength(outputs).max(0)
        return points[best] if strength >= 0 else None, outputs[: len(batch)]

    def _optimise(self, batch: Branches, rates: list[float]) -> Branches:
        """Optimises each branch's dual variables and face weights, in float32."""
        evasions, present = self.evasions, self.evasions.present(batch.ceilings)
        ceilings = batch.ceilings.nan_to_num(posinf=0).float()
        mixture, tangent = batch.mixture, batch.tangent
        momentum = torch.zeros_like(mixture)

        def next_c(outputs: Tensor, rate: Rate) -> Tensor:
            nonlocal mixture, tangent
            excess = evasions.excess(outputs, ceilings, tangent)
            excess = (excess - (excess * mixture).sum(1, keepdim=True)).clamp_(-4, 4)
            # A branch's last optimisation takes whole steps, however small the scores are.
            size = (excess * (mixture > 0).logical_or_(excess > 0) * present).abs().amax(1, True)
            momentum.lerp_(excess / size.clamp_(1e-6, 1).where(batch.step_scale < 1, 1), 0.5)
            moved = (mixture + _MIXTURE_RATE * rate * momentum).relu_().mul_(present)
            mixture = moved / moved.sum(1, keepdim=True).clamp_min(1e-12)
            tangent = evasions.turned(tangent, outputs, _TANGENT_RATE * rate)
            return evasions.normal(mixture, tangent)

        variables, point, weight = optimise(
            Dual(self.zonotope.single, batch.low.float(), batch.high.float()),
            evasions.normal(mixture, tangent),
            batch.variables,
            [batch.step_scale * rate for rate in rates],
            next_c if present.sum(1).max() > 1 else None,
        )
        # Where nothing is left to split, the points of all rounds are for one problem.
        point = batch.point.lerp(point, batch.step_scale.clamp_min(0.3))
        mixture = mixture.nan_to_num()
        return replace(
            batch, mixture=mixture, tangent=tangent, variables=variables, point=point, weight=weight
        )

    def _still_open(self, batch: Branches) -> tuple[Branches, Least, Tensor]:
        """Bounds in float64. Returns the open branches, their minima, and their gaps to 0."""
        face = batch.mixture.double(), batch.tangent.double()
        dual = Dual(self.zonotope, batch.low, batch.high)
        bound, least = dual.bound(self.evasions.normal(*face), batch.variables.double())
        room = self.evasions.ceiling(batch.ceilings, *face) - bound + _ROUNDING
        kept = ~(room < 0)
        return batch[kept], Least(*(part[kept] for part in least)), room[kept]

    def _split_boxes(
        self, accepted: Accepted, batch: Branches, outputs: Tensor
    ) -> tuple[Branches, Branches]:
        """Splits boxes of scores. Returns the branches left whole, and the others' halves."""
        box = slice(len(self.evasions.leads), None)
        cut = (outputs @ self.evasions.faces.T - batch.ceilings).amax(1) <= _NEAR
        cut |= batch.step_scale[:, 0] < 1
        if not cut.any():
            return batch, batch[cut]
        split, boxes = accepted.halves(batch.ceilings[cut, box], outputs[cut])
        cut[cut.clone()] = split
        halves = Branches.joined(batch[cut], batch[cut])
        halves.ceilings[:, box] = boxes
        halves.step_scale.fill_(1)
        return batch[~cut], halves[~accepted.empty(boxes)]


def _take(waiting: list[Branches], size: int) -> Branches:
    batch = waiting.pop()
    while waiting and len(batch) < size:
        batch = Branches.joined(waiting.pop(), batch)
    if len(batch) > size:
        waiting.append(batch[:-size])
    return batch[-size:]
