"""Evading points for a search by decisions to start from, and bisection towards the clean input."""

import torch
from torch import Tensor

from bench import Output, Problem

from .queried_sample import Found, QueriedSample, Request, Run

_FARTHER = 2.0
_FIRST_RADIUS = 0.01
"""Of the domain, where there is no ε."""


def other_samples(problem: Problem, clean: Output, row: int) -> Tensor:
    """The rows of those whose clean answers evade this one: each answer's nearest, and so on."""
    x, labels = problem.x, problem.labels
    if not problem.ball.moves_inputs and not x.any():  # the points are parameters of a change
        return x.new_zeros(0, dtype=torch.long)
    y = problem.y[row].expand(len(x), -1)
    rows = labels.evades(clean, y).nonzero().flatten()
    rows = rows[torch.cdist(x[row].reshape(1, -1), x.flatten(1))[0, rows].argsort(stable=True)]
    answers = labels.errors(clean.scores[rows], y[rows]).argmax(1)
    same = torch.nn.functional.one_hot(answers, len(labels.main))
    turns = (same.cumsum(0) * same).sum(1)
    return rows[turns.argsort(stable=True)]


def towards(sample: QueriedSample, search: str, point: Tensor) -> Run[Found | None]:
    """The boundary on the way to another sample, if the box lets this one get there."""
    point = sample.project(point, sample.diameter)
    answers = yield Request(search, point)
    if not answers.evades.any():
        return None
    return (yield from bisect(sample, search, Found(point, answers)))


def along(sample: QueriedSample, search: str, direction: Tensor) -> Run[Found | None]:
    """The boundary in a direction that should lead there soon, such as a surrogate's."""
    radius = sample.goal or _FIRST_RADIUS * sample.diameter
    while radius < _FARTHER * sample.diameter:
        radii = radius * direction.new_tensor([_FARTHER, _FARTHER**2])
        points = sample.furthest(direction.expand_as(sample.origins(2)), _whole(sample, radii))
        answers = yield Request(search, points)
        if answers.evades.any():
            found = Found.among(points, answers, answers.evades.float())
            return (yield from bisect(sample, search, found))
        radius = float(radii[-1])
    return None


def from_noise(sample: QueriedSample, search: str) -> Run[Found | None]:
    """Random points from ε to the far side of the box, since a detector rejects what is far."""
    count, near = sample.at_once, max(sample.goal, 1e-3 * sample.diameter)
    radii = near * (sample.diameter / near) ** (1.5 * sample.uniform(count) - 0.25).clamp(0, 1)
    points = sample.furthest(sample.normal(count, *sample.origin.shape[1:]), _whole(sample, radii))
    answers = yield Request(search, points)
    if not answers.evades.any():
        return None
    found = Found.nearest_evading(points, answers)
    return (yield from bisect(sample, search, found))


def bisect(sample: QueriedSample, search: str, found: Found, steps: int = 6) -> Run[Found]:
    """The nearest evading point on the way from an evading one to the clean input."""
    far, low, high = found.point, 0.0, found.length
    for _ in range(steps):
        radius = max((low + high) / 2, sample.goal)
        if sample.ball.counts:
            radius = float(int(radius))
        if not low < radius < high:
            break
        if sample.is_continuous:
            point = sample.origin.lerp(far, radius / float(sample.ball.length(far - sample.origin)))
        else:
            point = sample.project(far, radius)
        answers = yield Request(search, point)
        if answers.evades.any():
            found, high = Found(point, answers), radius
        else:
            low = radius
    return found


def _whole(sample: QueriedSample, radii: Tensor) -> Tensor:
    radii = radii.clamp_max(sample.diameter)
    return radii.ceil() if sample.ball.counts else radii
