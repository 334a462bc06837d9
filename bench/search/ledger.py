"""The meter of an attack's passes, and the best of its queries for each sample."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..threat.ball import Ball, realised
from ..threat.criterion import Criterion, evasion_loss
from ..threat.output import Output
from .backlog import Backlog

# A query's depth is its evasion loss, in units of what rounding can undo.
# From 1 on it stays there when the judge runs it again. Shallower ones are kept, but end no search.
_SAFE_DEPTH = 1.0
_NEARER = 0.9999
"""A query replaces the kept one only at less than this share of its distance."""
NO_STAND_IN = -1


class Ledger:
    """Counts passes, and keeps one evading query for each sample and each table row.

    That is the nearest of those at a safe depth, or else the deepest. `margins` has a module from
    scores to margins for each row that shares the scores, or None where the margin, if any, is
    the one that came with them. Its methods settle the `backlog` first. Whoever reads its
    attributes must do that too.
    """

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        criterion: Criterion,
        ball: Ball,
        margins: Sequence[nn.Module | None],
    ) -> None:
        self._x, self._y, self._criterion, self.ball = x, y, criterion, ball
        self.origin = ball.origin_of(x)
        self._direct = ball.moves_inputs and not ball.domain.levels
        self.margins, self.backlog = margins, Backlog()
        samples, rows = len(x), len(margins)
        self.forward = torch.zeros(samples, dtype=torch.long, device=x.device)
        self.backward = torch.zeros_like(self.forward)
        self.evaded_after = self.forward.new_full((rows, samples), -1)
        """The forward passes that a sample had cost when it was first evaded, or −1."""
        self.clock: Callable[[], int] | None = None
        """Under a limit: the queries that the attack has spent so far, on all samples."""
        self.evaded_on = self.evaded_after.clone()
        """What the clock showed then."""
        self._earlier = torch.zeros_like(self.forward)
        """The forward passes before a sample's present search, which `evaded_after` leaves out."""
        self.found_with = torch.full_like(self.evaded_after, NO_STAND_IN)
        """The number of the stand-in that led to that first evasion."""
        self.spent_with: dict[int, Tensor] = {}
        """[samples]: the forward passes made through each stand-in, by its number."""
        self.ruled_out = x.new_zeros(samples)
        """The radius within which the scores are proved to be right everywhere, or 0."""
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
        self.backlog.settle()
        return self._merit[row] > 0

    def nearest(self, row: int) -> Tensor:
        """[samples]: how far the nearest such query was; inf where there is none."""
        self.backlog.settle()
        distance = 1 / self._merit[row].clamp_min(0)
        return distance.round() if self.ball.counts else distance

    def queries(self, row: int) -> Tensor:
        """[samples, ...]: the kept queries. Zeros where `evaded_after` is −1."""
        self.backlog.settle()
        return self._kept[row, :-1]

    def may_evade(self, x: Tensor, output: Output, samples: Tensor) -> Tensor:
        """[B]: the queries within the ball whose output is not clearly right or rejected."""
        safe = self._criterion.holds(output, self._y[samples])
        return ~safe & (self.ball.length(x - self.origin[samples]) <= self.ball.reach)

    def benefit_of_the_doubt(self, scores: Tensor, samples: Tensor) -> Tensor:
        """What to add to the scores [B, labels] so that only those at a safe depth stay wrong."""
        return _SAFE_DEPTH * self._criterion.benefit_of_the_doubt(scores, self._y[samples])

    def forget(self, unconfirmed: Tensor) -> None:
        """Drops the kept queries where that mask [rows, samples] holds, for a new search."""
        self.backlog.settle()
        self._merit.masked_fill_(unconfirmed, -torch.inf)
        self.evaded_after.masked_fill_(unconfirmed, -1)
        self.found_with.masked_fill_(unconfirmed, NO_STAND_IN)
        self.searches[unconfirmed.cpu().numpy()] = None
        self._earlier = torch.where(unconfirmed.any(0), self.forward, self._earlier)

    def credit(self, search: str | None, row: int = 0, samples: Tensor | None = None) -> None:
        """Names the finder of those samples of the row, or else of all kept since last time."""
        self.backlog.settle()
        if samples is None:
            self.searches[(self._merit != self._credited).cpu().numpy()] = search
        else:
            self.searches[row, samples.tolist()] = search
        self._credited = self._merit.clone()

    def count_forward(self, samples: Tensor, passes: int = 1, stand_in: int = NO_STAND_IN) -> None:
        self.backlog.settle()
        added = torch.full_like(samples, passes)
        self.forward.index_add_(0, samples, added)
        if stand_in != NO_STAND_IN:
            spent = self.spent_with.setdefault(stand_in, torch.zeros_like(self.forward))
            spent.index_add_(0, samples, added)

    def count_backward(self, samples: Tensor, passes: int) -> None:
        self.backward.index_add_(0, samples, torch.full_like(samples, passes))

    def most_used_stand_ins(self) -> list[int]:
        """For each sample, the number of the stand-in that took the most passes."""
        numbers, spent = list(self.spent_with), torch.stack(list(self.spent_with.values()))
        return [numbers[at] for at in spent.argmax(0).tolist()]

    def note(
        self, x: Tensor, output: Output, samples: Tensor, source: int | None, stand_in: int
    ) -> None:
        """Keeps the best of the queries `x`, for the samples at those positions.

        The output's margin, if any, is that of the row `source`, or the model's own for None.
        Gradients must be switched off.
        """
        scores, given = output
        own_margin = given if source is None or self.margins[source] is None else None
        wrongness = self._criterion.wrongness(scores, self._y.index_select(0, samples))
        # On a CPU, looking at a value costs no wait, so what cannot be kept is skipped.
        finite = x.is_cpu and math.isfinite(scores.sum().item())
        finite = finite and (own_margin is None or math.isfinite(own_margin.sum().item()))
        if finite and (x.shape[0] == 0 or wrongness.max().item() < 0):
            return
        if not finite:  # a query that makes the model return NaN is kept, for the judge to report
            total = scores.sum(1) if own_margin is None else scores.sum(1) + own_margin
            wrongness = torch.where(total.isfinite(), wrongness, torch.nan)
        distance = self.ball.length(x - self.origin.index_select(0, samples))
        closeness = distance.clamp_min(1e-30).reciprocal_()
        nearer = _NEARER * closeness > self._merit.index_select(1, samples)
        nearer &= ~(wrongness < 0) & (distance < self.ball.reach / _NEARER)
        for row, (module, worth) in enumerate(zip(self.margins, nearer, strict=True)):
            margin = given if row == source else None
            if module is None:
                margin = own_margin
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
            clearance = self._criterion.clearance(scores[at]).clamp_min(1e-30)
            depth = evasion_loss(wrongness[at], margin) / clearance
            depth = depth.masked_fill(depth.isnan(), 0)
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
        if self.clock is not None:
            self.evaded_on[row] = self.evaded_on[row].masked_fill(newly, self.clock())
        self.found_with[row] = self.found_with[row].masked_fill(newly, stand_in)
        self._merit[row] = best
