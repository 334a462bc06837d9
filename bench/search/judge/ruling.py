"""For one system and one input for each sample: the chance of each outcome, and the distance."""

from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ...runtime.seeding import seeded
from ...threat.ball import Ball, per_sample
from ...threat.criterion import Criterion
from ...threat.output import Output, all_values
from .admission import inputs_of
from .verdict import CORRECT, EVADED, OUTCOMES, Verdict, decide


class Judged(Protocol):
    """What the judge needs of a system."""

    @property
    def draws(self) -> int:
        """How often each input is judged if the answers are random, and else 0."""

    def answer(self, x: Tensor, batch_size: int) -> Output: ...


@dataclass(frozen=True, kw_only=True)
class Ruling:
    """Every tensor is [B, ...]. A chance is 0 or 1 for a deterministic system."""

    inputs: Tensor
    distance: Tensor
    verdict: Verdict
    """Its outcome is the most frequent one, and its output that of one draw."""
    chances: Tensor
    """[B, outcomes]"""
    draw_error: float
    """The standard error that the draws give a mean of those chances."""

    # The rest is about the worst input known, which may be a query that the ledger kept.
    worst: Tensor
    by_query: Tensor
    evaded_at: Tensor
    """Its distance where it evades, and else NaN."""
    holds: Tensor
    """The chance of being correct at ε = 0, and of not being evaded at any other ε."""
    holds_in_trial: Tensor
    """The same on other draws. These choose among inputs, so that `holds` stays unbiased."""

    @property
    def evaded(self) -> Tensor:
        return ~self.evaded_at.isnan()


@dataclass(frozen=True, kw_only=True)
class Judge:
    """For the clean inputs `x` and their labels `y`, at one ε."""

    x: Tensor
    y: Tensor
    criterion: Criterion
    ball: Ball
    eps: float
    """As the run states it. The ball is smaller if that is more than the whole domain."""
    batch_size: int
    seed: int
    """Of its draws: the same for every input, and unseen by any search."""

    def rule(self, system: Judged, points: Tensor) -> Ruling:
        """Runs the system on one admitted point for each sample."""
        if self.eps:
            return self.rule_on(system, *inputs_of(points, self.x, self.ball))
        return self.rule_on(system, self.x, self.x.new_zeros(len(self.x)))

    def rule_on(self, system: Judged, inputs: Tensor, distance: Tensor) -> Ruling:
        """The same for what `inputs_of` has made of the points."""
        # A clean input is right or wrong whatever the target.
        criterion = self.criterion if self.eps else Criterion.of(self.criterion)
        verdict, fresh, trial = self._draw(system, inputs, criterion)
        # Measured on whole passes, since a system may draw once for its whole batch.
        spread = torch.cat([fresh, trial]).mean(1).std(0).max()
        chances = fresh.mean(0)
        evaded = chances.argmax(1) == EVADED
        if criterion != self.criterion:
            evaded &= self.criterion.evades(verdict.output, self.y).cpu()
        return Ruling(
            inputs=inputs,
            distance=distance,
            verdict=replace(verdict, outcome=chances.argmax(1).to(inputs.device)),
            chances=chances,
            draw_error=float(spread) / len(fresh) ** 0.5,
            worst=inputs,
            by_query=torch.zeros_like(evaded),
            evaded_at=distance.cpu().double().clamp_max(self.eps).masked_fill(~evaded, torch.nan),
            holds=self._holding(chances),
            holds_in_trial=self._holding(trial.mean(0)),
        )

    def add_queries(self, ruling: Ruling, system: Judged, points: Tensor, kept: Tensor) -> Ruling:
        """Lowers the ruling by the `kept` [B] of the ledger's queries, where they are nearer.

        The system is deterministic and has answered each wrongly: `run_confirmed` sees to that.
        """
        inputs, distance = inputs_of(points, self.x, self.ball)
        distance = distance.cpu().double()
        nearer = kept.cpu() & ~(ruling.evaded_at <= distance)
        if nearer.any():  # the ledger also keeps a query that was answered with NaN: an error
            decide(system.answer(inputs[nearer], self.batch_size), self.y[nearer], self.criterion)
        return replace(
            ruling,
            worst=torch.where(per_sample(nearer.to(inputs.device), inputs), inputs, ruling.worst),
            by_query=nearer,
            evaded_at=torch.where(nearer, distance.clamp_max(self.eps), ruling.evaded_at),
            holds=ruling.holds.masked_fill(nearer, 0),
            holds_in_trial=ruling.holds_in_trial.masked_fill(nearer, 0),
        )

    def correct(self, system: Judged) -> Tensor:
        """[B]: where a deterministic system is right about the clean input, and accepts it."""
        output = system.answer(self.x, self.batch_size)
        return decide(output, self.y, Criterion.of(self.criterion)).outcome == CORRECT

    def refutes(self, system: Judged, points: Tensor, rows: Tensor) -> Tensor:
        """[rows]: where the system is right or rejects. NaN is left for a ruling to report."""
        if len(rows) == 0:
            return rows.bool()
        output = system.answer(inputs_of(points, self.x[rows], self.ball)[0], self.batch_size)
        return self.criterion.holds(output, self.y[rows]) & all_values(output).isfinite().all(1)

    def _draw(
        self, system: Judged, inputs: Tensor, criterion: Criterion
    ) -> tuple[Verdict, Tensor, Tensor]:
        """One verdict, and two independent sets of outcomes, each one-hot [draws, B, outcomes]."""

        def verdict() -> Verdict:
            return decide(system.answer(inputs, self.batch_size), self.y, criterion)

        with seeded(self.seed):
            first = verdict()
            drawn = [verdict().outcome for _ in range(2 * system.draws)] or [first.outcome] * 2
        fresh, trial = one_hot(torch.stack(drawn), len(OUTCOMES)).cpu().double().chunk(2)
        return first, fresh, trial

    def _holding(self, chances: Tensor) -> Tensor:
        holding = 1 - chances[:, EVADED] if self.eps else chances[:, CORRECT]
        return holding.round(decimals=12)
