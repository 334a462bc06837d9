"""Losses that aim well past the decision boundary, near which a rejector refuses inputs."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bench import Output, Problem

from .batches import take
from .losses import Loss, label_error


def high_score(problem: Problem, classes: Tensor) -> Loss:
    """The wrong class's own score, against the true class's only while that is higher.

    A rejector that asks for a high score is met by this, as in Sotgiu et al. 2020, whereas a
    plain difference is content with two low ones.
    """
    lead = label_error(problem, classes)
    if not problem.labels.exclusive:
        return lead

    def loss(output: Output, rows: Tensor) -> Tensor:
        own = problem.labels.of_main(output.scores).gather(1, take(classes, rows)[:, None])[:, 0]
        return own - (-lead(output, rows)).relu() / 4

    return loss


def seen_labels(problem: Problem, classes: Tensor) -> Loss:
    """Towards the nearest label vector of the validation data that has the class wrong."""
    flipped, label = _flipped(problem, classes)
    seen = problem.label_vectors
    if seen is None:
        return _towards(flipped)
    fits = flipped.gather(1, label[:, None]) == seen[:, label].T
    agreement = (2.0 * flipped.clamp_min(0) - 1) @ (2.0 * seen.clamp_min(0) - 1).T
    nearest = seen[agreement.masked_fill(~fits, -torch.inf).argmax(1)]
    return _towards(torch.where(fits.any(1, keepdim=True), nearest, flipped))


def consistent_labels(problem: Problem, classes: Tensor) -> Loss:
    """Towards the nearest vector that satisfies the rules and has the class wrong. One call."""
    flipped, label = _flipped(problem, classes)
    if problem.knowledge is None:
        return _towards(flipped)
    filled = torch.where(flipped < 0, problem.target(problem.x).scores > 0, flipped).tolist()
    vectors = []
    for vector, wrong in zip(filled, label.tolist(), strict=True):
        fixed = problem.labels.main if problem.labels.exclusive else (wrong,)
        found = problem.knowledge.nearest_consistent(vector, {at: vector[at] for at in fixed})
        vectors.append(found or vector)
    return _towards(flipped.new_tensor(vectors))


def _towards(vectors: Tensor) -> Loss:
    """Minus the log of the cross-entropy to label vectors [B, labels], where −1 means either."""
    wrong_sides, known = 1 - 2.0 * vectors, (vectors >= 0).float()

    def loss(output: Output, rows: Tensor) -> Tensor:
        # In float32, softplus rounds an entry differently at another place in the batch.
        errors = softplus(take(wrong_sides, rows) * output.scores.double()) * take(known, rows)
        return -errors.sum(1).clamp_min(1e-30).log().to(output.scores.dtype)

    return loss


def _flipped(problem: Problem, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The true labels with the main label in `classes` [B] made wrong, and that label's column."""
    main = classes.new_tensor(problem.labels.main)
    label, y = main[classes], problem.y
    flipped = y.index_fill(1, main, 0) if problem.labels.exclusive else y
    return flipped.scatter(1, label[:, None], 1 - y.gather(1, label[:, None]).clamp_min(0)), label
