"""Which classes to aim at, where there are too many to try them all."""

import math

import torch
from torch import Tensor

from bench import Problem

from ..batches import all_rows, by_norm
from ..losses import label_error

_RANDOM_POINTS = 16
"""They give every class's steepness to about a fifth, for the cost of eight classes' gradients."""
_ALL_CHECKED, _FIRST_PER_CHOICE = 32, 8
"""Classes, for each one to choose: up to which all gradients are taken, and in a first chunk."""
_TAIL = 2
"""The power of a chunk's best over its median by which a later class may exceed that best."""


def classes_worth_trying(problem: Problem) -> int:
    """Labels that do not compete have no runner-up to go by, so more of them are tried."""
    return problem.budget.targets * (1 if problem.labels.exclusive else 4)


def likely_classes(problem: Problem, errors: Tensor) -> Tensor:
    """[B, k]: the classes whose clean `errors` are highest, and those others that look nearest.

    A low score with a steep gradient is nearer than a high one without (Melamed et al. 2024).
    """
    count = classes_worth_trying(problem)
    by_score = errors.argsort(dim=1, descending=True, stable=True)
    by_score = by_score[:, : int(errors.isfinite().sum(1).max())]
    likely, others, more = by_score[:, :count], by_score[:, count:], math.ceil(count / 3)
    if others.shape[1] > more:
        others = _nearest(problem, errors, others, more)
    return torch.cat([likely, others], 1)


def _nearest(problem: Problem, errors: Tensor, classes: Tensor, count: int) -> Tensor:
    """Takes the classes' gradients in doubling chunks, while the next may hold a nearer one."""
    # In L1 and L0 a few entries of a gradient decide, and nothing cheaper shows those.
    is_sparse = by_norm(problem.ball, {"l1": True, "l0": True}, False)
    if is_sparse or classes.shape[1] <= _ALL_CHECKED * count:
        first = classes.shape[1]
    else:
        first = _FIRST_PER_CHOICE * count
        # The random points are noisy and know only the gradient's L2 length, so scores count too.
        nearness = _random_progress(problem, errors).gather(1, classes)
        place = nearness.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        classes = _sorted_by(classes, -place.minimum(all_rows(classes[0])))
    impossible = errors.gather(1, classes).isinf()
    progress = torch.full_like(classes, -torch.inf, dtype=errors.dtype)
    rows, done = all_rows(classes), 0
    while len(rows) and done < classes.shape[1]:
        part, chunk = problem.subset(rows), slice(done, max(first, 2 * done))
        found = torch.stack([_linear_progress(part, one) for one in classes[rows, chunk].T], 1)
        progress[rows, chunk] = found.masked_fill(impossible[rows, chunk], -torch.inf)
        needed = progress[rows].topk(count).values[:, -1].clamp_min(1)
        rows, done = rows[_hoped_for(progress[rows, chunk]) >= needed], chunk.stop
    return _sorted_by(classes, progress)[:, :count]


def _hoped_for(progress: Tensor) -> Tensor:
    """[B]: the most that classes like these may promise. The more they differ, the more it is."""
    best, usual = progress.amax(1), progress.median(1).values
    return best * (best / usual.clamp_min(1e-30)) ** _TAIL


def _sorted_by(classes: Tensor, values: Tensor) -> Tensor:
    return classes.gather(1, values.argsort(dim=1, descending=True, stable=True))


def _random_progress(problem: Problem, errors: Tensor) -> Tensor:
    """[B, main]: how far random points move each error, as a share of it. One call scores all."""
    squares = torch.zeros_like(errors)
    for _ in range(_RANDOM_POINTS):
        scores = problem.target(problem.ball.random_start(problem.x, problem.random)).scores
        squares += (problem.labels.errors(scores, problem.y) - errors).square()
    return (squares.sqrt() / errors.abs().clamp_min(1e-30)).nan_to_num(-1)


def _linear_progress(problem: Problem, classes: Tensor) -> Tensor:
    """[B]: the share of the way to the classes that one step covers on a linear model."""
    error, gradient, _ = problem.target.gradient(problem.x, label_error(problem, classes))
    end = problem.ball.furthest(gradient, problem.x)
    return (gradient * (end - problem.x)).flatten(1).sum(1) / error.abs().clamp_min(1e-30)
