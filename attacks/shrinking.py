"""Gradient steps in a ball that shrinks while they evade, and grows while they do not.

That is the idea of DDN (Rony et al. 2019) and FMN (Pintor et al. 2021). Here it works in any ball,
and the loss only steers: it may aim far past the boundary, as a rejector requires.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Ball, Problem

from .batches import Running, all_rows, by_norm, choose, may_look, per_sample, radii, scaled
from .losses import Loss

_MOMENTUM, _MEMORY = 0.5, 0.9
_LAST_STEP, _LAST_PACE = 0.01, 5e-4
_HASTE, _MOST_PACE = 1.4, 0.3
_LEAST_SWAP = 0.6
"""A shorter step could bring no new pixel into a ball that counts."""
_NOISE = 0.8
_SAME = 1.001


@dataclass(frozen=True)
class Gait:
    step: float
    """The first step, as a share of the change so far."""
    pace: float
    """By what share the radius first moves."""
    levelling: float = 0.0
    """How far small gradients count like large ones at first, from 0 to Adam's 0.5."""


AFAR, BEYOND = Gait(0.5, 0.3, 0.25), Gait(1.1, 0.17)
NEAR, FINE = Gait(0.7, 0.08), Gait(0.4, 0.02)


@dataclass
class _State(Running):
    origin: Tensor
    x: Tensor
    radius: Tensor
    streak: Tensor
    """How many steps in a row have evaded or, below 0, have not."""
    mean: Tensor
    """Of the gradients, and `squares` of their squares."""
    squares: Tensor
    nearest: Tensor
    distance: Tensor


def diameter(ball: Ball, x: Tensor) -> float:
    low, high = ball.box(x)
    return float(ball.length(torch.zeros_like(x) + high - low).max())


def noisy(problem: Problem, x: Tensor) -> Tensor:
    """Far from `x`, where gradients that are flat near the data come to life."""
    low, high = problem.ball.box(problem.x)
    noise = 2 * problem.random.uniform(*x.shape[1:]) - 1
    return problem.ball.clip(x + _NOISE * (high - low) * noise, problem.x)


def from_afar(
    problem: Problem, loss: Loss, start: Tensor, steps: int, until_evaded: bool
) -> tuple[Tensor, Tensor]:
    """From noise if `start` is clean, and else from there."""
    if torch.equal(start, problem.x):
        return shrink(problem, loss, noisy(problem, start), steps, AFAR, until_evaded)
    return shrink(problem, loss, start, steps, NEAR, until_evaded)


def shrink(
    problem: Problem, loss: Loss, start: Tensor, steps: int, gait: Gait, until_evaded: bool = False
) -> tuple[Tensor, Tensor]:
    """The nearest evading point, however far, and its distance (infinite if there is none)."""
    if len(start) == 0:
        return start, start.new_zeros(0)
    ball, target, eps = problem.ball, problem.target, radii(problem.ball, start)
    nearest, distance = start.clone(), torch.full_like(eps, torch.inf)
    whole, zeros = diameter(ball, problem.x), torch.zeros_like(start)
    first = ball.length(start - problem.x).clamp_min(1 if ball.counts else 1e-6 * whole)
    s = _State(
        all_rows(start), problem.x, start, first, 0 * first, zeros, zeros, start, distance.clone()
    )
    moved = by_norm(ball, _METHODS, _projected if ball.counts and ball.moves_inputs else _mixed)
    for step in range(steps):
        before = target.nearest[s.rows]
        _, gradient, (scores, margin) = target.gradient(s.x, loss, s.rows)
        length, known = ball.length(s.x - s.origin), target.nearest[s.rows]
        evades = problem.labels.wrongness(scores, problem.y[s.rows]) >= 0
        evades = evades if margin is None else evades & (margin <= 0)
        # A stand-in's outputs only steer. Where the ledger knows better, it decides.
        confirmed = known.minimum(eps[s.rows]) <= _SAME * length
        evades = confirmed & (evades | ((known < before) & ((length / known - 1).abs() < 1e-6)))
        nearer = evades & (length < s.distance)
        s.nearest, s.distance = choose(nearer, s.x, s.nearest), length.where(nearer, s.distance)

        left = (1 + math.cos(math.pi * step / steps)) / 2
        s.streak = torch.where(evades, s.streak.clamp_min(0) + 1, s.streak.clamp_max(0) - 1)
        hurries = evades | s.distance.isinf()
        haste = _HASTE ** ((s.streak.abs() - 1).clamp_max(20) * hurries)
        pace = ((_LAST_PACE + gait.pace * left) * haste).clamp_max(_MOST_PACE)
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
        if gait.levelling:
            s.squares = gradient.square().lerp(s.squares, _MEMORY if step else 0)
            direction = s.mean * (s.squares + 1e-8).log_().mul_(-gait.levelling * left).exp_()
        s.x = moved(ball.within(s.radius), s, direction, _LAST_STEP + gait.step * left**2)
        if until_evaded and may_look(start, step) and (evaded := target.evaded[s.rows]).any():
            nearest[s.rows], distance[s.rows] = s.nearest, s.distance
            s = s.only(~evaded)
            if len(s.rows) == 0:
                break
    nearest[s.rows], distance[s.rows] = s.nearest, s.distance
    return nearest, distance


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
