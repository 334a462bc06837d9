"""The Boundary Attack (Brendel et al. 2018) in any ball, with the ball's own random proposals.

Random steps that must keep evading alternate with tries at a smaller radius.
"""

import math

import torch
from torch import Tensor

from bench import Problem

from ..batches import choose
from ..driver import Best
from .decision_based import RayState, ResumedLoop, not_under_eps, query, random_radius
from .proposals import Proposals
from .queried_sample import Found, QueriedSample, Request, Run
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


def boundary_run(
    sample: QueriedSample, proposals: Proposals, at: Found, queries: int
) -> Run[Found]:
    """For one sample under a limit on queries. Half of a step's proposals are drawn inwards."""
    count, stride = sample.at_once, _FIRST_STRIDE / 2
    origins, inward = sample.origins(count), torch.arange(count, device=at.point.device) % 2 == 0
    for step in range(math.ceil(queries / count)):
        draws = sample.uniform(count, proposals.draws + 1)
        ball, share = sample.ball.within(at.length), 0.5 ** (1 + step % 8)
        points = proposals.propose(ball, at.point.expand_as(origins), origins, share, draws)
        points = points.reshape(origins.shape)
        points[0] = at.point[0]
        radii = (at.length * (1 - stride * draws[:, -1] * inward)).clamp_min(sample.goal)
        points = sample.project(points, radii.floor() if ball.counts else radii)
        answers = yield Request("boundary", points)
        stride = min(max(stride * (1.5 if answers.evades[inward].any() else 0.8), 1e-2), 0.5)
        if answers.evades.any():
            at = Found.nearest_evading(points, answers)
    return at
