"""Moves for tables, whose categories, whole numbers and relations defeat small steps."""

import torch
from torch import Tensor

from bench import Ball, Problem, TableBall

from .batches import all_rows, choose, radii, rows_where
from .losses import label_error
from .proposals import Proposals

_OVERSHOOT = 3e-4
"""How far past the plane a row is sought, as a share of the way to it."""
_WORTH_SOLVING = 0.999


class Features(Proposals):
    """Gives one feature a new value, often its furthest, and may put another back."""

    draws = 6

    def propose(self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor) -> Tensor:
        assert isinstance(ball, TableBall)
        domain, eps = ball.domain, radii(ball, x)[:, None]
        owner, position = domain.owner.to(x.device), domain.position.to(x.device)
        free = domain.moves.to(x.device) & (~domain.is_switch.to(x.device) | (eps >= 1))
        changed = domain.largest((x - origin).abs()) > 0
        new, undone = _drawn(free, draws[:, 0]), _drawn(changed, draws[:, 1])
        x = torch.where((owner == undone) & (draws[:, 2:3] < 0.5), origin, x)
        low, high = ball.box(origin)
        step = (4 * draws[:, 3:4] - 2).clamp(-1, 1) * (high - low)
        step = step if ball.counts else step * eps.clamp_max(1)
        is_category = domain.is_category.to(x.device)[owner]
        category = (draws[:, 3:4] * (owner == new).sum(1, keepdim=True)).long() == position
        moved = torch.where(is_category, category.to(x), origin + step)
        return ball.project(torch.where(owner == new, moved, x), origin)


def _drawn(marked: Tensor, draw: Tensor) -> Tensor:
    """[B, 1]: one of the marked places of each line."""
    return (marked.cumsum(1) <= draw[:, None] * marked.sum(1, keepdim=True)).sum(1, keepdim=True)


def cross_planes(problem: Problem, rows: Tensor, start: Tensor, rounds: int) -> None:
    """DeepFool (Moosavi-Dezfooli et al. 2016) with exact steps, for those rows of a table.

    Each round takes the boundary to be a plane at the last point, first `start` [B, ...], and
    queries the nearest row beyond it. So on a linear model the first round is optimal.
    """
    if not (isinstance(problem.ball, TableBall) and problem.target.differentiable and len(rows)):
        return
    part = problem.subset(rows)
    errors = part.labels.errors(part.target(part.x).scores, part.y)
    for goal in errors.argsort(dim=1, descending=True)[:, : problem.budget.targets].T:
        gap = -errors.gather(1, goal[:, None])[:, 0]
        at, x = all_rows(goal)[gap.isfinite() & (gap > 0)], start[rows]
        for _ in range(rounds):
            if len(at) == 0:
                break
            crossed = _crossed(part.subset(at), goal[at], x[at], gap[at])
            moved = (crossed != x[at]).any(1) & (crossed != part.x[at]).any(1)
            x[at], at = crossed, at[moved]


def _crossed(problem: Problem, goal: Tensor, x: Tensor, gap: Tensor) -> Tensor:
    """Only rows nearer than the nearest evasion so far are sought."""
    target, origin = problem.target, problem.x
    error, gradient, output = target.gradient(x, label_error(problem, goal))
    overshoot = torch.maximum(_OVERSHOOT * gap, 2 * problem.labels.clearance(output.scores))
    gain = (gradient * (x - origin)).sum(1) - error + overshoot
    ball = problem.ball.within(radii(problem.ball, x).minimum(_WORTH_SOLVING * target.nearest))
    assert isinstance(ball, TableBall)
    crossed = ball.shortest(gradient, gain, origin)
    if len(found := rows_where((crossed != origin).any(1))):
        target(crossed[found], found)
    return choose(gain > 0, crossed, origin)
