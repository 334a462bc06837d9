"""What the single-label attacks maximise (Croce and Hein 2020, Eqs. 3 and 7)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from bench import Output, Problem

from .batches import take

Loss = Callable[[Output, Tensor], Tensor]
"""From the output for some samples, and their rows in the problem, to one value for each."""
LossTowards = Callable[[Problem, Tensor], Loss]
"""Makes the loss towards a class for each sample [B], by its position among the main labels."""


def cross_entropy(problem: Problem) -> Loss:
    """Away from the true class, or towards the target."""
    true, target = problem.labels.true_class(problem.y), problem.labels.target

    def loss(output: Output, rows: Tensor) -> Tensor:
        scores = problem.labels.of_main(output.scores)
        if target is not None:
            return scores.log_softmax(1)[:, target]
        return functional.cross_entropy(scores, take(true, rows), reduction="none")

    return loss


def wrongness(problem: Problem) -> Loss:
    """The margin loss: above 0 where the scores are wrong."""
    return lambda output, rows: problem.labels.wrongness(output.scores, take(problem.y, rows))


def label_error(problem: Problem, classes: Tensor) -> Loss:
    """How far the main label in `classes` [B] is on its wrong side, or above the true class."""

    def error(scores: Tensor, y: Tensor, classes: Tensor) -> Tensor:
        return problem.labels.errors(scores, y).gather(1, classes[:, None])[:, 0]

    if problem.labels.target is not None:
        return lambda output, rows: error(output.scores, take(problem.y, rows), take(classes, rows))
    # It is linear in the scores, and its coefficients are quicker to apply than its definition.
    with torch.enable_grad():
        zeros = problem.x.new_zeros(problem.y.shape, requires_grad=True)
        (signs,) = torch.autograd.grad(error(zeros, problem.y, classes).sum(), zeros)
    return lambda output, rows: (output.scores * take(signs, rows)).sum(1)


def log_odds(problem: Problem, classes: Tensor) -> Loss:
    """Of the class in `classes` [B]: the targeted cross-entropy, in a form that never saturates."""

    def loss(output: Output, rows: Tensor) -> Tensor:
        scores, at = problem.labels.of_main(output.scores), take(classes, rows)[:, None]
        return scores.gather(1, at)[:, 0] - scores.scatter(1, at, -torch.inf).logsumexp(1)

    return loss


def targeted_dlr(problem: Problem, classes: Tensor) -> Loss:
    """The difference of logits over their spread. With under four classes, the difference alone."""
    lead = label_error(problem, classes)
    if len(problem.labels.main) < 4:
        return lead

    def loss(output: Output, rows: Tensor) -> Tensor:
        top = problem.labels.of_main(output.scores).topk(4).values
        return lead(output, rows) / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)

    return loss


def dlr(problem: Problem, classes: Tensor) -> Loss:
    """APGD-T's loss, or the cross-entropy if only one class counts as wrong."""
    if problem.labels.target is None:
        return targeted_dlr(problem, classes)
    return cross_entropy(problem)
