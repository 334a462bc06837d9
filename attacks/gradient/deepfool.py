"""DeepFool (Moosavi-Dezfooli et al. 2016) with exact steps, for tabular data.

Categories, whole numbers and relations defeat small steps. Each step here takes the boundary to be
a plane, and queries the nearest valid input beyond it. On a linear model the first is optimal.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bench import Problem, TableBall

from ..batches import choose, radii, rows_where
from ..driver import Loop, State
from ..losses import label_error

_OVERSHOOT = 3e-4
"""How far past the plane an input is sought, as a share of the way to it."""
_WORTH_SOLVING = 0.999


@dataclass(kw_only=True)
class _State(State):
    stalled: Tensor


def deepfool(problem: Problem, classes: Tensor, start: Tensor, steps: int) -> Tensor:
    """The last point of each sample, towards its class [B]. It takes 1 + 2 · `steps` calls."""
    errors = problem.labels.errors(problem.target(problem.x).scores, problem.y)
    gap = -errors.gather(1, classes[:, None])[:, 0]
    state = _State.at(problem, start, stalled=~(gap.isfinite() & (gap > 0)))
    loop = Loop(state, lambda s: s.stalled)
    for _, s in loop.steps(steps):
        s.best = _crossed(problem.subset(s.rows), classes[s.rows], s.x, gap[s.rows])
        s.x, s.stalled = s.best, (s.best == s.x).all(1) | (s.best == s.origin).all(1)
    return loop.best().x


def _crossed(problem: Problem, classes: Tensor, x: Tensor, gap: Tensor) -> Tensor:
    """Only inputs nearer than the nearest evasion so far are sought."""
    target, origin = problem.target, problem.x
    error, gradient, output = target.gradient(x, label_error(problem, classes))
    overshoot = torch.maximum(_OVERSHOOT * gap, 2 * problem.labels.clearance(output.scores))
    gain = (gradient * (x - origin)).sum(1) - error + overshoot
    ball = problem.ball.within(radii(problem.ball, x).minimum(_WORTH_SOLVING * target.nearest))
    assert isinstance(ball, TableBall)
    crossed = ball.shortest(gradient, gain, origin)
    if len(found := rows_where((crossed != origin).any(1))):
        target(crossed[found], found)
    return choose(gain > 0, crossed, origin)
