"""APGD's step rules: the papers' in L∞, L2 and L1, and general ones for every other ball."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Ball

from ..batches import by_norm, keep, per_sample, scaled
from ..driver import State

_MOMENTUM = 0.25
_LEAST_SHARE_OF_GAINS = 0.75


@dataclass(kw_only=True)
class ApgdState(State):
    previous: Tensor
    """What the method remembers: the last iterate, or a mean of the gradients."""
    scores: Tensor
    gradient: Tensor
    value: Tensor
    best_gradient: Tensor
    checked_value: Tensor
    """The best loss at the last checkpoint. In L1, the number of changed values."""
    step_size: Tensor
    """In units of ε."""
    gains: Tensor
    halved: Tensor

    def return_to_best(self, mask: Tensor) -> None:
        self.x = keep(mask, self.best, self.x)
        self.gradient = keep(mask, self.best_gradient, self.gradient)


def checkpoints(steps: int) -> dict[int, int]:
    """The steps after which the step size is reviewed, each with the length of its period."""
    period, shrink, shortest = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    periods, at = {}, 0
    while (at := at + period) <= steps:
        periods[at] = period
        period = max(period - shrink, shortest)
    return periods


class Steps:
    """Auto-PGD (Croce and Hein 2020, Algorithm 1)."""

    def __init__(self, steps: int, from_clean: bool) -> None:
        self.steps, self._from_clean, self._periods = steps, from_clean, checkpoints(steps)

    def next(self, s: ApgdState, step: int) -> Tensor:
        ball = s.ball
        size = per_sample(s.step_size * ball.eps, s.x)
        x = ball.project(torch.addcmul(s.x, ball.steepest(s.gradient), size), s.origin)
        if step > 1:
            x = ball.project(x.lerp_(s.x.add(s.x).sub_(s.previous), _MOMENTUM), s.origin)
        s.previous = s.x
        return x

    def review(self, s: ApgdState, step: int) -> None:
        """Halves the step, and goes back to the best point, where the loss oscillates or stalls."""
        if step in self._periods:
            stalled = ~s.halved & (s.best_value <= s.checked_value)
            s.halved = (s.gains <= _LEAST_SHARE_OF_GAINS * self._periods[step]) | stalled
            s.step_size = torch.where(s.halved, s.step_size / 2, s.step_size)
            s.return_to_best(s.halved)
            s.gains, s.checked_value = torch.zeros_like(s.gains), s.best_value


class _SparseSteps(Steps):
    """Auto-PGD in L1 (Croce and Hein 2021): a step moves about as many values as the best point."""

    _FIRST_SHARE, _NARROWING, _SETTLED = 0.2, 1.5, 0.95

    def next(self, s: ApgdState, step: int) -> Tensor:
        ball = s.ball
        size = s.x[0].numel()
        if step == 1:
            s.step_size = s.step_size.clamp_max(1)
            near = (s.x != s.origin).flatten(1).sum(1).clamp_min(1)
            s.checked_value = torch.where(s.step_size < 1, near, self._FIRST_SHARE * size * 1.5)
            if self._from_clean:
                return ball.furthest(s.gradient, s.origin)
        low, high = ball.box(s.origin)
        blocked = torch.where(s.gradient > 0, s.origin >= high, s.origin <= low) & (s.x == s.origin)
        gradient = s.gradient.masked_fill(blocked, 0).flatten(1)
        moved = (s.checked_value / self._NARROWING).ceil().long().clamp(1, size)
        most = int(moved.max()) if moved.is_cpu else size
        least = gradient.abs().topk(most).values.gather(1, moved[:, None] - 1)
        signs = gradient.sign() * (gradient.abs() >= least)
        length = s.step_size * ball.eps / signs.abs().sum(1).clamp_min(1)
        return ball.project(s.x + (signs * length[:, None]).view_as(s.x), s.origin)

    def review(self, s: ApgdState, step: int) -> None:
        if step % max(1, round(0.04 * self.steps)) == 0:
            changed = (s.best != s.origin).flatten(1).sum(1).to(s.value)
            narrowed = changed < self._SETTLED * s.checked_value
            s.step_size = torch.where(narrowed, 1, (s.step_size / self._NARROWING).clamp_min(0.1))
            s.checked_value = changed
            s.return_to_best(narrowed)


class _FrankWolfe(Steps):
    """Frank–Wolfe, with Auto-PGD's step sizes. It needs nothing of a ball but `furthest`."""

    def next(self, s: ApgdState, step: int) -> Tensor:
        ball = s.ball
        direction = scaled(s.gradient)
        s.previous = direction if step == 1 else direction.lerp(s.previous, _MOMENTUM)
        end = ball.furthest(s.previous, s.origin)
        if step == 1 and self._from_clean:
            return end
        return ball.project(s.x.lerp(end, per_sample(s.step_size / 4, end)), s.origin)


class _DualAveraging(Steps):
    """Dual averaging, for balls that count: the best point for a running mean of the gradients."""

    _HOLD = 0.5
    """How firmly the start's changes are kept."""

    def next(self, s: ApgdState, step: int) -> Tensor:
        ball = s.ball
        if step == 1:
            s.previous = self._HOLD * scaled(s.x - s.origin)
        weight = per_sample(s.step_size / 4, s.x)
        s.previous = s.previous.lerp(scaled(s.gradient), weight)
        return ball.furthest(s.previous, s.origin)


def steps_for(ball: Ball, steps: int, from_clean: bool) -> Steps:
    known = {"l2": Steps, "linf": Steps, "l1": _SparseSteps}
    return by_norm(ball, known, _DualAveraging if ball.counts else _FrankWolfe)(steps, from_clean)
