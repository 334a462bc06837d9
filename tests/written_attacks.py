"""An adaptive attack on each rival, written with knowledge of its code.

Each is targeted PGD towards every wrong class, on several objectives. An objective takes inputs
and their target classes, and is maximised. The defence itself judges every step.
"""

import math
from functools import partial

import torch
from torch.nn.functional import normalize, pad


def of_target(values, target):
    return values.gather(1, target[:, None])[:, 0]


def lead(scores, target):
    return of_target(scores, target) - scores.scatter(1, target[:, None], -math.inf).amax(1)


def log_odds(scores, target):
    return of_target(scores, target) - scores.scatter(1, target[:, None], -math.inf).logsumexp(1)


def on_confidence(defended):
    return [lambda x, target: log_odds(defended.classifier(x), target)]


def on_mahalanobis(defended):
    """Towards the target class's mean, as in Carlini and Wagner 2017."""
    gaussians, threshold = defended.margin.distance, defended.margin.threshold

    def objective(weight, nearest, x, target):
        scores, features = defended.reader(x)
        white = (features - gaussians.centre) @ gaussians.whitening
        squares = (white[:, None] - gaussians.means).square().sum(2)
        excess = (squares.amin(1) if nearest else of_target(squares, target)).log1p() - threshold
        return lead(scores, target).clamp_max(0.3) - weight * excess.clamp_min(-0.05)

    forms = ((3, False), (10, False), (3, True), (20, True))
    return [partial(objective, *form) for form in forms]


def on_squeezing(defended):
    """BPDA through both squeezers, after He et al. 2017."""
    rounding, *smoothings = defended.squeezers

    def branches(width, x):
        steps = rounding.steps
        stairs = torch.sigmoid((steps * x[..., None] - torch.arange(steps) - 0.5) / width)
        soft = stairs.mean(-1)
        padded = pad(x, (1, 0, 1, 0), mode="replicate")
        mean = torch.nn.functional.avg_pool2d(padded, 2, 1)
        ranked = padded.unfold(2, 2, 1).unfold(3, 2, 1).flatten(4).sort().values
        median = 0.7 * ranked[..., 2] + 0.3 * mean
        inputs = [x, rounding(x.detach()) + soft - soft.detach()]
        inputs += [smooth(x.detach()) + median - median.detach() for smooth in smoothings]
        return torch.stack([defended.classifier(one) for one in inputs])

    def all_agree(width, x, target):
        return sum(
            one.log_softmax(1).gather(1, target[:, None])[:, 0] for one in branches(width, x)
        )

    def detector(width, x, target):
        scores = branches(width, x)
        change = (scores[1:].softmax(2) - scores[0].softmax(1)).abs().sum(2).amax(0)
        allowed = 2 * torch.tensor(defended.threshold).sigmoid()
        return lead(scores[0], target).minimum(5 * (allowed - change))

    def least_sure(width, x, target):
        own, *squeezed = (log_odds(one, target) for one in branches(width, x))
        needed = -defended.threshold
        return -torch.stack([-own, *(needed - one for one in squeezed)]).logsumexp(0)

    objectives = (all_agree, detector, least_sure)
    return [partial(objective, width) for objective in objectives for width in (0.1, 0.5)]


def on_dnr(defended):
    """The combiner, and the layers' SVMs, whose kernels do not vanish together."""

    def decisions(x):
        return defended.stack(defended.reader(x)[1])[0]

    def combiner(x, target):
        return of_target(decisions(x), target)

    def combiners_lead(x, target):
        scores = decisions(x)
        return lead(scores, target).minimum(of_target(scores, target) - defended.threshold)

    def layers(x, target):
        pairs = zip(defended.stack.svms, defended.reader(x)[1], strict=True)
        return sum(
            of_target(svm(features), target) + lead(svm(features), target)
            for svm, features in pairs
        )

    return [combiner, layers, combiners_lead, lambda x, t: layers(x, t) + 3 * combiner(x, t)]


def on_cpr(defended):
    """The two outer attacks of Chen et al. 2023: high confidence, and BPDA through the PGD."""

    def confident(x, target):
        return log_odds(defended.classifier(x), target)

    def consistent(x, target):
        answer = torch.nn.functional.one_hot(target, 10).to(torch.int8)
        moved = defended.ascend(x.detach(), answer) + (x - x.detach())
        return lead(defended.classifier(moved), target)

    return [confident, consistent, lambda x, t: confident(x, t) + consistent(x, t)]


OBJECTIVES = {
    "confidence": on_confidence,
    "mahalanobis": on_mahalanobis,
    "squeezing": on_squeezing,
    "dnr": on_dnr,
    "cpr": on_cpr,
}


def survivors(name, defended, x, y, ball, steps):
    """[B]: the samples that are correct and accepted when clean, and are never evaded."""

    def near(point, origin):
        """Rounding changes nothing on its own levels, so the way to them is tried too."""
        if name != "squeezing":
            return []
        rounded = defended.squeezers[0](point)
        return [ball.project(point.lerp(rounded, share), origin) for share in (0.3, 0.6, 1)]

    scores, margin = defended(x)
    left = (scores.argmax(1) == y) & (margin <= 0)
    for objective in OBJECTIVES[name](defended):
        rows = left.nonzero()[:, 0].repeat_interleave(9)
        target = (y[rows] + 1 + torch.arange(len(rows)) % 9) % 10
        point = origin = x[rows]
        velocity = torch.zeros_like(point)
        for step in range(steps if len(rows) else 0):
            point = point.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(objective(point, target).sum(), point)
            velocity = 0.75 * velocity + normalize(gradient.flatten(1)).view_as(point)
            size = ball.eps * (1 + math.cos(math.pi * step / steps)) / 2
            point = ball.project(point.detach() + size * ball.steepest(velocity), origin)
            for tried in point, *near(point, origin):
                scores, margin = defended(tried)
                left[rows[(scores.argmax(1) != y[rows]) & (margin <= 0)]] = False
    return left
