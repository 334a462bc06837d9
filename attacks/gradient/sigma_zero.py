"""σ-zero (Cinà et al. 2025): descent on the loss and a smooth count, with small changes cut off."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Problem

from ..batches import cosine_decay, per_sample, scaled
from ..driver import Best, Loop, State, once_evaded
from ..losses import Loss

_SIGMA = 1e-3
_MOMENTUM, _MEMORY = 0.9, 0.999
_FIRST_CUT = 0.3
_CUT_PACE = 10
"""How far the cut can move in a whole run, as in the paper's 1,000 steps of 0.01."""


@dataclass(kw_only=True)
class _State(State):
    cut: Tensor
    """The paper's τ: a smaller change is set to 0."""
    mean: Tensor
    """Adam's, of the gradients, and `squares` of their squares."""
    squares: Tensor


def sigma_zero(problem: Problem, loss: Loss, steps: int, until_evaded: bool = True) -> Best:
    """The sparsest point with `loss` above 0, and minus its distance."""
    ball, domain, zeros = problem.ball, problem.ball.domain, torch.zeros_like(problem.x)
    width, size = domain.width(problem.x), problem.x[0].numel()
    cut = problem.x.new_full((len(problem.x),), _FIRST_CUT)
    state = _State.at(problem, problem.x, cut=cut, mean=zeros, squares=zeros)
    loop = Loop(state, once_evaded(problem) if until_evaded else None)
    for step, s in loop.steps(steps):
        value, gradient, output = problem.target.gradient(s.x, loss, s.rows)
        wrong = value > problem.labels.clearance(output.scores)
        s.keep_if_nearer(wrong, s.x)
        pace = 0.1 + 0.9 * cosine_decay(step, steps)
        delta = (s.x - s.origin) / width
        shrink = 2 * _SIGMA / size * delta / (delta.square() + _SIGMA).square()
        pull = scaled(gradient * width * per_sample(~wrong, gradient) - shrink)
        s.mean = s.mean.lerp(pull, (1 - _MOMENTUM) / (1 - _MOMENTUM ** (step + 1)))
        s.squares = s.squares.lerp(pull.square(), (1 - _MEMORY) / (1 - _MEMORY ** (step + 1)))
        x = ball.clip(s.x + pace * width * s.mean / (s.squares.sqrt() + 1e-8), s.origin)
        change = domain.as_image((x - s.origin) / width).abs()
        small = change.amax(1, keepdim=True) < per_sample(s.cut, change)
        s.x = torch.where(domain.from_image(small.expand_as(change), x), s.origin, x)
        s.cut = (s.cut + pace * min(_CUT_PACE / steps, 0.05) * (2.0 * wrong - 1)).clamp(0, 1)
    return loop.best()
