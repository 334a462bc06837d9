"""The host's record of an attack's queries: how many, and the best one for each sample."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..data.labels import Labels
from ..threat.ball import Ball, realised
from ..threat.output import Output

# A query's depth is how far it is into "wrong and accepted", in units of what rounding can undo.
# From 1 on it stays there when the judge runs it again. Shallower ones are kept, but end no search.
_SAFE_DEPTH = 1.0
_NEARER = 0.9999


class Ledger:
    """Counts passes, and keeps one evading query for each sample and each table row.

    That is the nearest of those at a safe depth, or else the deepest. `margins` has a module from
    scores to margins for each row that shares the scores, or None where the margin, if any, is
    the one that came with them.
    """

    def __init__(
        self, x: Tensor, y: Tensor, labels: Labels, ball: Ball, margins: Sequence[nn.Module | None]
    ) -> None:
        self._x, self._y, self._labels, self.ball = x, y, labels, ball
        self.origin = ball.origin_of(x)
        self._direct = ball.moves_inputs and not ball.domain.levels
        self.margins = margins
        samples, rows = len(x), len(margins)
        self.forward = torch.zeros(samples, dtype=torch.long, device=x.device)
        self.backward = torch.zeros_like(self.forward)
        self.evaded_after = self.forward.new_full((rows, samples), -1)
        """The forward passes that a sample had cost when it was first evaded, or −1."""
        self._earlier = torch.zeros_like(self.forward)
        """The forward passes before a sample's present search, which `evaded_after` leaves out."""
        self.found_with = self.evaded_after.clone()
        """The number of the stand-in that led to that first evasion, or −1."""
        self.spent_with: dict[int, Tensor] = {}
        """[samples]: the forward passes made through each stand-in, by its number."""
        # The kept query's depth less 1 if that is not safe, and else 1 over its distance.
        self._merit = x.new_full((rows, samples), -torch.inf)
        self.searches = np.full((rows, samples), None, dtype=object)
        """The name of the search that found each kept query, if the attack has said."""
        self._credited = self._merit.clone()
        # The spare last slot takes the queries that are not kept, so that a GPU need not wait.
        self._kept = x.new_zeros((rows, samples + 1, *self.origin.shape[1:]))

    def realised(self, points: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The points to note, and the inputs for the model."""
        if self._direct:
            return points.detach(), points
        return realised(self.ball, points, self._x[samples])

    def settled(self, row: int) -> Tensor:
        """[samples]: where a query has evaded that row beyond doubt."""
        return self._merit[row] > 0

    def nearest(self, row: int) -> Tensor:
        """[samples]: how far the nearest such query was; inf where there is none."""
        distance = 1 / self._merit[row].clamp_min(0)
        return distance.round() if self.ball.counts else distance

    def queries(self, row: int) -> Tensor:
        """[samples, ...]: the kept queries. Zeros where `evaded_after` is −1."""
        return self._kept[row, :-1]

    def may_evade(self, x: Tensor, output: Output, samples: Tensor) -> Tensor:
        """[B]: the queries within the ball whose output is not clearly right or rejected."""
        safe = self._labels.wrongness(output.scores, self._y[samples]) < 0
        safe = safe if output.margin is None else safe | (output.margin > 0)
        return ~safe & (self.ball.length(x - self.origin[samples]) <= self.ball.reach)

    def benefit_of_the_doubt(self, scores: Tensor, samples: Tensor) -> Tensor:
        """What to add to the scores [B, labels] so that only those at a safe depth stay wrong."""
        labels, y = self._labels, self._y[samples]
        if labels.target is None:
            towards = (y == 1).int() - (y == 0).int()
        else:
            towards = torch.zeros_like(y, dtype=torch.int)
            towards[:, labels.main[labels.target]] = -1
        return _SAFE_DEPTH * labels.clearance(scores)[:, None] * towards

    def forget(self, unconfirmed: Tensor) -> None:
        """Drops the kept queries where that mask [rows, samples] holds, for a new search."""
        self._merit.masked_fill_(unconfirmed, -torch.inf)
        self.evaded_after.masked_fill_(unconfirmed, -1)
        self.found_with.masked_fill_(unconfirmed, -1)
        self.searches[unconfirmed.cpu().numpy()] = None
        self._credited = self._merit.clone()
        self._earlier = torch.where(unconfirmed.any(0), self.forward, self._earlier)

    def credit(self, search: str, row: int, samples: Tensor | None) -> None:
        """Names the finder of those samples of the row, or else of all kept since last time."""
        if samples is None:
            self.searches[(self._merit != self._credited).cpu().numpy()] = search
        else:
            self.searches[row, samples.tolist()] = search
        self._credited = self._merit.clone()

    def count_forward(self, samples: Tensor) -> None:
        self.forward.index_add_(0, samples, torch.ones_like(samples))

    def count_backward(self, samples: Tensor) -> None:
        self.backward.index_add_(0, samples, torch.ones_like(samples))

    def count_stand_in(self, number: int, samples: Tensor, passes: int) -> None:
        """Forward passes that were not the system's own answer, and so are not noted."""
        spent = self.spent_with.setdefault(number, torch.zeros_like(self.forward))
        for counter in (self.forward, spent):
            counter.index_add_(0, samples, torch.full_like(samples, passes))

    @torch.no_grad()
    def note(
        self,
        x: Tensor,
        output: Output,
        samples: Tensor,
        known: dict[int, Tensor],
        stand_in: int = -1,
    ) -> None:
        """Takes in one forward pass of the queries `x` for the samples at those positions.

        `known` holds, by row, the margins that are computed already.
        """
        self.count_forward(samples)
        scores, own_margin = output
        wrongness = self._labels.wrongness(scores, self._y.index_select(0, samples))
        # On a CPU, looking at a value costs no wait, so what cannot be kept is skipped.
        finite = x.is_cpu and all(math.isfinite(part.sum()) for part in output if part is not None)
        if finite and (len(x) == 0 or wrongness.max().item() < 0):
            return
        if not finite:  # a query that makes the model return NaN is kept, for the judge to report
            total = scores.sum(1) if own_margin is None else scores.sum(1) + own_margin
            wrongness = torch.where(total.isfinite(), wrongness, torch.nan)
        distance = self.ball.length(x - self.origin.index_select(0, samples))
        closeness = distance.clamp_min(1e-30).reciprocal_()
        nearer = _NEARER * closeness > self._merit.index_select(1, samples)
        nearer &= ~(wrongness < 0) & (distance < self.ball.reach / _NEARER)
        for row, (module, worth) in enumerate(zip(self.margins, nearer, strict=True)):
            margin = own_margin if module is None else known.get(row)
            if margin is not None:
                worth &= ~(margin > 0) if finite else ~(margin > 0) | wrongness.isnan()
            if x.is_cpu and not worth.any():
                continue
            at = worth.nonzero().flatten() if x.is_cpu else slice(None)
            if margin is not None:
                margin = margin[at]
            elif module is not None:
                margin = module(scores[at])
                if finite and margin.min().item() > 0:
                    continue
            depth = _depth(wrongness[at], margin, self._labels.clearance(scores[at]))
            merit = torch.where(depth > _SAFE_DEPTH, closeness[at], depth - _SAFE_DEPTH)
            merit = merit.masked_fill(~worth[at] | (depth < 0), -torch.inf)
            self._keep(row, x[at], merit, samples[at], stand_in)

    def _keep(self, row: int, x: Tensor, merit: Tensor, samples: Tensor, stand_in: int) -> None:
        before, spare = self._merit[row], len(self._x)
        if x.is_cpu and not (merit > before[samples]).any():
            return
        merit = merit.masked_fill(~self.ball.contains(x, self.origin[samples]), -torch.inf)
        best = before.scatter_reduce(0, samples, merit, "amax")
        slots = torch.where((merit == best[samples]) & (merit > before[samples]), samples, spare)
        # One pass may hold several queries for a sample; only the first of the best is written.
        order = torch.arange(len(x), device=x.device)
        first = order.new_full((spare + 1,), len(x)).scatter_reduce_(0, slots, order, "amin")
        self._kept[row].index_copy_(0, torch.where(first[slots] == order, slots, spare), x)
        newly = best.isfinite() & before.isinf()
        passes = self.forward - self._earlier
        self.evaded_after[row] = torch.where(newly, passes, self.evaded_after[row])
        self.found_with[row] = self.found_with[row].masked_fill(newly, stand_in)
        self._merit[row] = best


def _depth(wrongness: Tensor, margin: Tensor | None, clearance: Tensor) -> Tensor:
    """How far each query is into "wrong and accepted"; 0 where that is NaN."""
    depth = wrongness
    if margin is not None:
        # A margin that is 0 whenever it accepts is a yes or no, not a close call.
        depth = torch.where(margin == 0, wrongness, torch.minimum(wrongness, -margin))
    depth = depth / clearance.clamp_min(1e-30)
    return depth.masked_fill(depth.isnan(), 0)
