"""One hop of basin hopping (Wales and Doye 1997), for samples that restarts nearly break.

A restart must find all of a good perturbation at once. A hop keeps the best one but for one of
Square's windows, and climbs again from there, so that lucky parts add up over many hops.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Problem

from ..batches import by_norm, cosine_decay, keep, noise, per_sample
from ..black_box.square import proposals_for
from ..driver import Loop, once_evaded
from ..losses import Loss
from .smoothed_pgd import MomentumState, advance

_WINDOWS = 0.03, 0.08, 0.2, 0.5
"""The shares of the input that a hop may replace."""
_FIRST_STEP, _LAST_STEP = 0.5, 0.005
_POLISH = 0.08
"""The first step of a hop that replaces nothing. A maximum lies on kinks, which need small ones."""
_MIRRORED = 0.2
"""In L∞, half of the hops take their first gradient with up to this share of values mirrored."""
_NOISY_SHARE = 0.7
"""Of the steps."""


@dataclass(kw_only=True)
class _State(MomentumState):
    first_step: Tensor
    mirrored: Tensor
    ends: Tensor
    """The sum of each value's lowest and highest in the ball."""


def hop(problem: Problem, loss: Loss, best: Tensor, steps: int) -> Tensor:
    """The best point of `steps` calls of momentum PGD, from `best` with a random window."""
    ball, windows, start = problem.ball, proposals_for(problem), best
    kind, share = problem.random.uniform(2).unbind(1)
    kind, draws = (kind * (len(_WINDOWS) + 1)).long(), problem.random.uniform(windows.draws)
    for number, window in enumerate(_WINDOWS, 1):
        start = keep(kind == number, windows.propose(ball, best, problem.x, window, draws), start)
    up = torch.ones_like(best)
    state = _State.at(
        problem,
        start,
        velocity=torch.zeros_like(best),
        draws=problem.random.uniform(steps),
        first_step=torch.where(kind > 0, _FIRST_STEP, _POLISH * share),
        mirrored=_MIRRORED * (2 * share - 1).relu() * (kind > 0),
        ends=ball.furthest(up, problem.x) + ball.furthest(-up, problem.x),
    )
    loop, has_corners = Loop(state, once_evaded(problem)), by_norm(ball, {"linf": True}, False)
    for step, s in loop.steps(steps):
        x, fading = s.x, 1 - step / (_NOISY_SHARE * steps)
        if has_corners and fading > 0:  # gradients at nearby corners see past inactive units
            chosen = noise(s.draws[:, step], x) < per_sample(fading * s.mirrored, x)
            x = x.lerp(s.ends - x, chosen.to(x.dtype))
        value, gradient, _ = problem.target.gradient(x, loss, s.rows)
        s.keep(value > s.best_value, x, value)
        advance(s, gradient, per_sample(_LAST_STEP + s.first_step * cosine_decay(step, steps), x))
    return loop.best().x
