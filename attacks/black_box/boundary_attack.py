"""The Boundary Attack (Brendel et al. 2018) in any ball, with the ball's own random proposals.

Random steps that must keep evading alternate with tries at a smaller radius.
"""

import torch
from torch import Tensor

from bench import Problem

from ..batches import choose
from ..driver import Best
from .decision_based import RayState, ResumedLoop, not_under_eps, query, random_radius
from .square import proposals_for

_FIRST_STRIDE = 0.5


def boundary_attack(problem: Problem, queries: int, memory: dict[str, Tensor]) -> Best:
    """The nearest evading point, however far, and minus its distance."""
    ball, proposals = problem.ball, proposals_for(problem)
    farthest = ball.diameter(problem.x)
    loop = ResumedLoop(problem, RayState.first(problem), memory)
    for step, s in loop.steps(queries):
        draws, lost = problem.random.subset(s.rows).uniform(proposals.draws + 1), s.radius.isinf()
        x, radius = s.origin + s.direction, s.radius.masked_fill(lost, farthest)
        if step % 2:
            radius = not_under_eps(s, radius * (1 - s.stride * draws[:, -1]), radius)
            x = ball.within(radius.floor() if ball.counts else radius).project(x, s.origin)
        else:
            share = 0.5 ** (1 + step // 2 % 8)
            x = proposals.propose(ball.within(radius), x, s.origin, share, draws)
        if lost.any():
            far = ball.within(random_radius(problem, s.rows[lost]))
            x[lost] = far.random_start(s.origin[lost], problem.random.subset(s.rows[lost]))
            s.stride[lost] = _FIRST_STRIDE
        evades = query(problem, s, (x - s.origin)[:, None])[:, 0]
        s.direction = choose(evades, x - s.origin, s.direction)
        s.radius = torch.where(evades, ball.length(x - s.origin), s.radius)
        if step % 2:
            s.stride = (s.stride * torch.where(evades, 1.5, 0.9)).clamp(1e-3, 0.5)
    return loop.best()
