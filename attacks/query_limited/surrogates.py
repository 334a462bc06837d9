"""What the user's surrogates offer for free: examples to try first, and directions to probe."""

from functools import partial

import torch
from torch import Tensor

from bench import Problem

from ..batches import all_rows, cosine_decay
from ..black_box.jacobian import Jacobian
from ..black_box.queried_sample import Found, QueriedSample, Run
from ..black_box.zoo import zoo
from ..losses import Loss, label_error, log_odds

_CLASSES, _STEPS, _MOMENTUM = 4, 20, 0.75
_DIRECTIONS = 6


def surrogate_examples(problem: Problem, radius: Tensor) -> Tensor:
    """[B, k, ...]: the deepest examples for the likeliest classes, the most promising first.

    They fool all surrogates at once, and go on past the boundary, since both help them transfer.
    """
    surrogates = problem.surrogates
    if not surrogates:
        return problem.x[:, None][:, :0]
    scores = torch.stack([one.target(one.x).scores for one in surrogates]).mean(0)
    errors = problem.labels.errors(scores, problem.y)
    count = max(1, min(_CLASSES, int(errors.isfinite().sum(1).max())))
    classes = errors.topk(count).indices
    classes = classes.where(errors.gather(1, classes).isfinite(), classes[:, :1])
    found = [_deepest(problem, surrogates, its_classes, radius) for its_classes in classes.T]
    points, depths = (torch.stack(parts, 1) for parts in zip(*found, strict=True))
    return points[all_rows(points)[:, None], depths.argsort(dim=1, descending=True, stable=True)]


def _deepest(
    problem: Problem, surrogates: tuple[Problem, ...], classes: Tensor, radius: Tensor
) -> tuple[Tensor, Tensor]:
    """Momentum PGD (Dong et al. 2018), with Frank–Wolfe steps, which suit every ball."""
    ball, origin = problem.ball.within(radius), problem.x
    loss: Loss = label_error(problem, classes)
    if problem.labels.exclusive and problem.labels.target is not None:
        loss = log_odds(problem, classes)
    x, momentum, depth = origin, torch.zeros_like(origin), radius
    for step in range(_STEPS):
        passes = [one.target.gradient(x, loss) for one in surrogates]
        depth = torch.stack([value for value, _, _ in passes]).sum(0)
        momentum = _MOMENTUM * momentum + sum(_unit(gradient) for _, gradient, _ in passes)
        corner = ball.furthest(momentum, origin)
        x = corner if ball.counts else x.lerp(corner, max(cosine_decay(step, _STEPS), 0.2))
    return ball.project(x, origin), depth


def guided_zoo(
    sample: QueriedSample, jacobian: Jacobian, at: Found, radius: float, queries: int
) -> Run[Found]:
    """ZOO along the surrogates' gradients while that gains, and then in every direction."""
    if sample.problem.surrogates and sample.is_continuous:
        at = yield from zoo(
            sample, jacobian, at, radius, queries, guide=partial(_directions, sample)
        )
    return (yield from zoo(sample, jacobian, at, radius, queries))


def _directions(sample: QueriedSample, point: Tensor) -> Tensor:
    """[k, ...] of length 1: for each surrogate, the gradient of the error at the point, and those
    of random mixtures of its scores (ODS, Tashiro et al. 2020)."""
    problem, gradients = sample.problem, []
    rows = torch.zeros(_DIRECTIONS, dtype=torch.long, device=point.device)
    for surrogate in problem.surrogates:
        with torch.enable_grad():
            points = point[rows].requires_grad_()
            scores = surrogate.target(points, rows).scores
            error = problem.labels.wrongness(scores[:1], problem.y)
            mixed = scores[1:] * sample.normal(*scores[1:].shape)
            gradients.append(torch.autograd.grad(error.sum() + mixed.sum(), points)[0])
    return _unit(torch.cat(gradients).nan_to_num(0, 0, 0))


def _unit(values: Tensor) -> Tensor:
    lengths = values.flatten(1).norm(dim=1).clamp_min(1e-30)
    return (values.flatten(1) / lengths[:, None]).view_as(values)
