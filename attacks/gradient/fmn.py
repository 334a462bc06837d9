"""FMN (Pintor et al. 2021), after DDN (Rony et al. 2019), in any ball.

It takes gradient steps in a ball that shrinks while they evade, and grows while they do not. The
loss only steers: it may aim far past the boundary, as a rejector requires.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Ball, Problem

from ..batches import by_norm, cosine_decay, per_sample, radii, scaled
from ..driver import Best, Loop, State, once_evaded
from ..losses import Loss

_MOMENTUM, _MEMORY = 0.5, 0.9
_LAST_STEP, _LAST_PACE = 0.01, 5e-4
_HASTE, _MOST_PACE = 1.4, 0.3
_LEAST_SWAP = 0.6
"""A shorter step could bring no new pixel into a ball that counts."""
_NOISE = 0.8
_SAME = 1.001


@dataclass(frozen=True)
class Schedule:
    step: float
    """The first step, as a share of the change so far."""
    pace: float
    """By what share the radius first moves."""
    levelling: float = 0.0
    """How far small gradients count like large ones at first, from 0 to Adam's 0.5."""


AFAR, BEYOND = Schedule(0.5, 0.3, 0.25), Schedule(1.1, 0.17)
NEAR, FINE = Schedule(0.7, 0.08), Schedule(0.4, 0.02)


@dataclass(kw_only=True)
class _State(State):
    radius: Tensor
    streak: Tensor
    """How many steps in a row have evaded or, below 0, have not."""
    mean: Tensor
    """Of the gradients, and `squares` of their squares."""
    squares: Tensor


def noisy(problem: Problem) -> Tensor:
    """Far from the clean inputs, where a gradient that is flat near the data is not."""
    x = problem.x
    low, high = problem.ball.box(x)
    noise = 2 * problem.random.uniform(*x.shape[1:]) - 1
    return problem.ball.clip(x + _NOISE * (high - low) * noise, x)


def fmn(
    problem: Problem,
    loss: Loss,
    start: Tensor,
    steps: int,
    schedule: Schedule,
    until_evaded: bool = False,
) -> Best:
    """The nearest evading point, however far, and minus its distance."""
    if len(start) == 0:
        return Best(start, start.new_zeros(0))
    ball, target, eps = problem.ball, problem.target, radii(problem.ball, start)
    whole, zeros = ball.diameter(problem.x), torch.zeros_like(start)
    first = ball.length(start - problem.x).clamp_min(1 if ball.counts else 1e-6 * whole)
    state = _State.at(problem, start, radius=first, streak=0 * first, mean=zeros, squares=zeros)
    loop = Loop(state, once_evaded(problem) if until_evaded else None)
    moved = by_norm(ball, _METHODS, _projected if ball.counts and ball.moves_inputs else _mixed)
    for step, s in loop.steps(steps):
        before = target.nearest[s.rows]
        _, gradient, output = target.gradient(s.x, loss, s.rows)
        length, known = ball.length(s.x - s.origin), target.nearest[s.rows]
        # A stand-in's outputs only steer. Where the ledger knows better, it decides.
        confirmed = known.minimum(eps[s.rows]) <= _SAME * length
        just_kept = (known < before) & ((length / known - 1).abs() < 1e-6)
        evades = confirmed & (problem.labels.evades(output, problem.y[s.rows]) | just_kept)
        s.keep_if_nearer(evades, s.x)

        left = cosine_decay(step, steps)
        s.streak = torch.where(evades, s.streak.clamp_min(0) + 1, s.streak.clamp_max(0) - 1)
        hurries = evades | s.best_value.isinf()
        haste = _HASTE ** ((s.streak.abs() - 1).clamp_max(20) * hurries)
        pace = ((_LAST_PACE + schedule.pace * left) * haste).clamp_max(_MOST_PACE)
        grown = (s.radius * (1 + pace)).clamp_max(whole)
        s.radius = torch.where(evades, s.radius.minimum(length) * (1 - pace), grown)
        if ball.counts:
            s.radius = s.radius.clamp_min(1)
        if moved is not _steepest:
            low, high = ball.box(s.origin)
            room = torch.where(gradient > 0, high - s.x, s.x - low) + (s.x - s.origin).abs()
            gradient = gradient * room.sign()
        gradient = scaled(gradient)
        direction = s.mean = gradient.lerp(s.mean, _MOMENTUM if step else 0)
        if schedule.levelling:
            s.squares = gradient.square().lerp(s.squares, _MEMORY if step else 0)
            direction = s.mean * (s.squares + 1e-8).log_().mul_(-schedule.levelling * left).exp_()
        s.x = moved(ball.within(s.radius), s, direction, _LAST_STEP + schedule.step * left**2)
    return loop.best()


def _steepest(ball: Ball, s: _State, direction: Tensor, size: float) -> Tensor:
    return ball.project(s.x + size * ball.radius(s.x) * ball.steepest(direction), s.origin)


def _projected(ball: Ball, s: _State, direction: Tensor, size: float) -> Tensor:
    largest = (s.x - s.origin).flatten(1).abs().amax(1)
    size = size + _LEAST_SWAP * ball.counts
    return ball.project(s.x + per_sample(size * largest, s.x) * scaled(direction), s.origin)


def _mixed(ball: Ball, s: _State, direction: Tensor, size: float) -> Tensor:
    end = ball.furthest(direction, s.origin)
    return end if ball.counts else ball.project(s.x.lerp(end, size), s.origin)


_METHODS = {"linf": _steepest, "l2": _projected, "l1": _projected}
