"""Which classes to aim at, where there are too many to try them all."""

import math

import torch
from torch import Tensor

from bench import Problem

from ..losses import label_error

_RANDOM_POINTS = 16
"""They give every class's steepness to about a fifth, for the cost of eight classes' gradients."""
_CHECKED_PER_CHOICE = 4
"""Classes whose gradient is taken, for each one that is chosen by its steepness."""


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
    if others.shape[1] > _CHECKED_PER_CHOICE * more + _RANDOM_POINTS // 2:
        nearness = _random_progress(problem, errors).gather(1, others)
        others = _highest(others, nearness, _CHECKED_PER_CHOICE * more)
    if others.shape[1] > more:
        progress = torch.stack([_linear_progress(problem, classes) for classes in others.T], 1)
        progress = progress.masked_fill(errors.gather(1, others).isinf(), -torch.inf)
        others = _highest(others, progress, more)
    return torch.cat([likely, others], 1)


def _highest(classes: Tensor, values: Tensor, count: int) -> Tensor:
    return classes.gather(1, values.argsort(dim=1, descending=True, stable=True)[:, :count])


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
