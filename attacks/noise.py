"""Against a randomised system: for each sample, the input that is least likely to hold.

One wrong answer proves nothing there. Gradients are means over the noise (EOT, Athalye et al.
2018), inputs are compared on draws of the system itself, and a sample is left alone only once it
has failed many draws in a row.
"""

import math
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bench import Output, Problem, seeded

from .ascent import glide
from .batches import all_rows, choose, rows_where
from .borrowing import borrowed
from .ladders import CLIMBS, SEARCHES, Moves
from .pursuit import Pursuit

_FIRST_LOOK, _SECOND_LOOK = 16, 48
"""Draws that compare two inputs, and further ones for an input that has failed them all."""
_TIE = 0.01
_TRIAL_SAMPLES = 24
_SOFTNESS = 0.15
"""Of the loss round the boundary, as a share of the clean input's distance from it."""


def through_noise(problem: Problem, effort: float, headline_only: bool = True) -> Tensor:
    """With `headline_only`, the stand-ins are compared on some samples and the best serves all."""
    steps = math.ceil(effort * math.sqrt(problem.budget.steps))
    best, own = _Best(problem), Pursuit(problem)
    guided = own.through_stand_ins()
    if problem.target.differentiable:
        own.open(all_rows(problem.x), steps)
    for pursuit in guided:
        pursuit.counts = best.open
    climbers = [pursuit for pursuit in guided if pursuit.problem.target.differentiable]
    if headline_only and len(climbers) > 1:
        rows = rows_where(best.open)[:_TRIAL_SAMPLES]
        chances = [
            best.offer(rows, _settled(one, rows, problem.x[rows], 2 * steps, 0.5))
            for one in climbers
        ]
        climbers = [climbers[at] for at in sorted(range(len(chances)), key=chances.__getitem__)[:2]]
    for place, pursuit in enumerate(climbers):
        _climb(pursuit, best, effort, steps, rungs=1 if place else 3)
    if not climbers:
        moves = Moves.of(guided[0], effort)
        for rung in range(len(SEARCHES) - 2):
            if len(rows := rows_where(best.open)):
                moves.search(rows, rung, alone=True)
                best.offer(rows, moves.pursuit.best[rows])
    best.offer(*borrowed(problem, own.clean, rows_where(best.open)))
    return best.x


def _climb(pursuit: Pursuit, best: "_Best", effort: float, steps: int, rungs: int) -> None:
    def settle(start: Tensor, length: int, first_step: float) -> None:
        rows = rows_where(best.open)
        best.offer(rows, _settled(pursuit, rows, start[rows], length, first_step))

    moves = Moves.of(pursuit, effort)
    if pursuit.rejects:
        moves.open()
    settle(pursuit.problem.x, 2 * steps, 0.5)
    moves.screen()
    for rung in range(min(rungs, len(CLIMBS))):
        if best.open.any():
            moves.climb(rows_where(best.open), rung)
            settle(pursuit.best, 2 * steps, 0.25)
    settle(best.x, 6 * steps, 0.25)


def _settled(pursuit: Pursuit, rows: Tensor, x: Tensor, steps: int, first_step: float) -> Tensor:
    """Where a glide ends. The best noisy value would be luck."""
    if len(rows) == 0:
        return x
    part, nearness = pursuit.problem.subset(rows), pursuit.nearness(rows)
    softness = _SOFTNESS * pursuit.clean_value[rows].abs() + 1e-12

    def loss(output: Output, at: Tensor) -> Tensor:
        # It flattens past the boundary, so that the draws which still hold count most.
        return -softplus(-nearness(output, at) / softness[at]) * softness[at]

    return glide(part, loss, x, steps, first_step)


class _Best:
    """The input that has done worst so far for each sample."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self.x = problem, problem.x.clone()
        self._seeds = count(int(problem.random.uniform()[0] * 2**24))
        rows = all_rows(self.x)
        clean = self._holding(rows, self.x, _FIRST_LOOK, next(self._seeds))
        self.open = ~self._always_fails(rows, clean <= _TIE)
        """[B]: where some draw still holds. It is changed in place."""

    def offer(self, rows: Tensor, x: Tensor) -> float:
        """Keeps the inputs that do worse. Returns the share of their draws that hold."""
        if len(rows) == 0:
            return 0.0
        seed = next(self._seeds)  # the same draws for both, so that luck decides less
        old, new = (self._holding(rows, one, _FIRST_LOOK, seed) for one in (self.x[rows], x))
        better = (new < old) & self.open[rows]
        self.x[rows] = choose(better, x, self.x[rows])
        self.open[rows] &= ~self._always_fails(rows, better & (new <= _TIE))
        return float(new.mean())

    def _always_fails(self, rows: Tensor, likely: Tensor) -> Tensor:
        if likely.any():
            at = rows[likely]
            chance = self._holding(at, self.x[at], _SECOND_LOOK, next(self._seeds))
            return likely.masked_scatter(likely, chance <= _TIE)
        return likely

    def _holding(self, rows: Tensor, x: Tensor, draws: int, seed: int) -> Tensor:
        """The share of the draws that hold, and up to `_TIE` more for being far from evading."""
        problem, held = self._problem, x.new_zeros(len(rows))
        with seeded(seed, x.device):
            for _ in range(draws):
                scores, margin = problem.target(x, rows)
                lead = -problem.labels.wrongness(scores, problem.y[rows])
                lead = lead if margin is None else torch.maximum(lead, margin)
                held += (lead > 0) + _TIE * (0.5 + lead.atan() / 4)
        return held / draws
