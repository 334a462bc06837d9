"""Where ε allows any input, a sample of another class is an evasion that needs no search."""

import torch
from torch import Tensor

from bench import Output, Problem

from .batches import radii
from .shrinking import diameter


def borrowed(problem: Problem, clean: Output, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Those `rows` whose ball is the whole domain, and for each the sample that evades it best.

    `clean` is the system's answer to all of the problem's samples.
    """
    x, ball = problem.x, problem.ball
    if not ball.moves_inputs:
        return rows[:0], x[:0]
    rows = rows[radii(ball, x)[rows] >= diameter(ball, x)]
    if len(rows) == 0:
        return rows, x[:0]
    lenders = []
    for y in problem.y[rows]:
        wrong = problem.labels.wrongness(clean.scores, y.expand(len(x), -1))
        if clean.margin is not None:
            wrong = wrong.masked_fill(clean.margin > 0, -torch.inf)
        lenders.append(wrong.argmax())
    return rows, ball.subset(rows).project(x[torch.stack(lenders)], x[rows])
