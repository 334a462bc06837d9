"""What the user's surrogates offer for free: examples to try first, and directions to probe."""

import torch
from torch import Tensor

from bench import Output, Problem

from ..batches import all_rows, cosine_decay
from ..black_box.queried_sample import QueriedSample
from ..losses import Loss, label_error, log_odds

_CLASSES, _STEPS, _MOMENTUM = 4, 20, 0.75
_DIRECTIONS = 4


def surrogate_examples(problem: Problem, radius: Tensor) -> Tensor:
    """[B, k, ...]: the deepest examples for the likeliest classes, the most promising first.

    They fool all surrogates at once, and go on past the boundary, since both help them transfer.
    """
    surrogates = [one for one in problem.surrogates if one.target.differentiable]
    if not surrogates:
        return problem.x[:, None][:, :0]
    errors = sum(problem.labels.errors(one.target(one.x).scores, one.y) for one in surrogates)
    assert isinstance(errors, Tensor)
    count = max(1, min(_CLASSES, int(errors.isfinite().sum(1).max())))
    classes = errors.topk(count).indices
    classes = classes.where(errors.gather(1, classes).isfinite(), classes[:, :1])
    found = [_deepest(problem, surrogates, its_classes, radius) for its_classes in classes.T]
    points, depths = (torch.stack(parts, 1) for parts in zip(*found, strict=True))
    return points[all_rows(points)[:, None], depths.argsort(dim=1, descending=True, stable=True)]


def _deepest(
    problem: Problem, surrogates: list[Problem], classes: Tensor, radius: Tensor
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


def surrogate_directions(
    problem: Problem, sample: QueriedSample, point: Tensor, label: int | None
) -> Tensor:
    """[k, ...] of length 1: each surrogate's gradient at the point, and those of random mixtures
    of its scores (Tashiro et al. 2020)."""
    rows = torch.full((_DIRECTIONS,), sample.row, device=point.device)
    mixtures = sample.normal(_DIRECTIONS, problem.y.shape[1])

    def loss(output: Output, at: Tensor) -> Tensor:
        errors = problem.labels.errors(output.scores, problem.y[at])
        own = errors.amax(1) if label is None else errors[:, label]
        return own + 0 * (output.scores * mixtures[: len(at)]).sum(1)

    points = point.expand_as(sample.origins(_DIRECTIONS))
    gradients = [one.target.gradient(points, loss, rows)[1] for one in problem.surrogates]
    return _unit(torch.cat(gradients))


def _unit(values: Tensor) -> Tensor:
    lengths = values.flatten(1).norm(dim=1).clamp_min(1e-30)
    return (values.flatten(1) / lengths[:, None]).view_as(values)
