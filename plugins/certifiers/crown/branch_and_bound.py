"""Branch and bound for one sample, a batch of branches at a time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .accepted_boxes import Accepted
from .branches import Branches
from .evasion_polytopes import Evasions
from .neuron_bounds import Bounded, rows_at_once
from .regions import Least, Region
from .relaxation import Relaxation
from .tightening import tighten

_BATCH = 256
_LEAST_BATCH = 16
"""A smaller batch takes as long as this one, so it is charged as much."""
_FIRST_RATES = [0.4 * 0.9**step for step in range(20)]
_RATES = [0.5 * 0.8**step for step in range(8)]
_LAST_RATES = [0.5 * 0.95**step for step in range(40)]
_MIXTURE_RATE = 0.15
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
    known: Bounded
    region: Region
    evasions: Evasions
    is_folded: bool

    def run(self, ceilings: Tensor, branches: float) -> Finding:
        """Searches depth first, which keeps the queue of branches short."""
        network = self.known.network
        waiting, size = [Branches.roots(self.known, ceilings)], min(_BATCH, rows_at_once(network))
        rates, given = _FIRST_RATES, branches
        while waiting and branches > 0:
            batch = _take(waiting, size)
            rounds = 1
            if batch.step_scale.max() < 1:  # none can be split, so only more steps can close them
                rates, rounds = _LAST_RATES, len(_LAST_RATES) // len(_RATES)
            branches -= rounds * max(len(batch), min(size, _LEAST_BATCH))
            batch, least, room = self._still_open(self._optimise(batch, rates))
            rates = _RATES
            if not len(batch):
                continue
            points = self.region.inside(torch.cat([batch.point.double(), least.point]))
            outputs = network.run(points)
            strength, best = self.evasions.strength(outputs).max(0)
            if strength >= 0:
                return Finding(False, points[best], 1 - branches / given)
            if batch.step_scale.min() < _SLOWEST:
                return Finding(False, None, 1 - branches / given)
            if self.is_folded:
                bounds = tighten(network, self.region, batch.low, batch.high, least, room)
                batch = batch.within(*bounds)
            if self.evasions.accepted is None:
                children = batch.possible().split()
            else:
                batch, halves = self._split_boxes(
                    self.evasions.accepted, batch, outputs[: len(batch)]
                )
                children = Branches.joined(halves.possible(), batch.possible().split())
            if len(children):
                waiting.append(children)
        return Finding(not waiting, None, 1 - branches / given)

    def _optimise(self, batch: Branches, rates: list[float]) -> Branches:
        """Optimises each branch's α, β and face weights, in float32."""
        faces, present = self.evasions.faces.float(), batch.ceilings.isfinite().float()
        ceilings, mixture = batch.ceilings.nan_to_num(posinf=0).float(), batch.mixture
        momentum = torch.zeros_like(mixture)

        def next_c(outputs: Tensor, rate: Tensor | float) -> Tensor:
            nonlocal mixture
            excess = outputs @ faces.T - ceilings
            excess = (excess - (excess * mixture).sum(1, keepdim=True)).clamp_(-4, 4)
            # A branch's last optimisation takes whole steps, however small the scores are.
            size = (excess * (mixture > 0).logical_or_(excess > 0) * present).abs().amax(1, True)
            momentum.lerp_(excess / size.clamp_(1e-6, 1).where(batch.step_scale < 1, 1), 0.5)
            moved = (mixture + _MIXTURE_RATE * rate * momentum).relu_().mul_(present)
            mixture = moved / moved.sum(1, keepdim=True).clamp_min(1e-12)
            return mixture @ faces

        relaxation = Relaxation(
            self.known.network.single, self.region.single, batch.low.float(), batch.high.float()
        )
        mixes = present.sum(1).max() > 1
        scaled_rates = [batch.step_scale * rate for rate in rates]
        alpha_beta, point = relaxation.optimise(
            mixture @ faces, batch.alpha_beta, scaled_rates, next_c if mixes else None
        )
        # Where nothing is left to split, the points of all rounds are for one problem.
        point = batch.point.lerp(point, batch.step_scale.clamp_min(0.3))
        return replace(
            batch, alpha_beta=alpha_beta.nan_to_num(), mixture=mixture.nan_to_num(), point=point
        )

    def _still_open(self, batch: Branches) -> tuple[Branches, Least, Tensor]:
        """Bounds in float64. Returns the open branches, their minima, and their gaps to 0."""
        relaxation = Relaxation(self.known.network, self.region, batch.low, batch.high)
        mixture, ceilings = batch.mixture.double(), batch.ceilings + self.evasions.doubt
        bound, least = relaxation.bound(mixture @ self.evasions.faces, batch.alpha_beta.double())
        room = torch.where(mixture == 0, 0, mixture * ceilings).sum(1) - bound + _ROUNDING
        batch, kept = replace(batch, weights=relaxation.weights().float()), ~(room < 0)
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
