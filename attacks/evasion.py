"""Losses for an attacker who must be wrong and accepted at once."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from bench import Output, Problem

from .batches import take
from .losses import Loss, label_error

# Aiming a little past both thresholds keeps the gradient alive up to them.
_AIM_PAST = 1e-2


def nearness(error: Loss, scale: Tensor, unit: Tensor, pull: float = 0.0) -> Loss:
    """Minus the distance to "`error` above 0 and margin below 0", in the plane of those two.

    Only what is not yet met gives a gradient, as in Selective PGD (Bryniarski et al. 2022), but
    when neither is met the loss is smooth. `scale` [B] brings the margin to the error's units,
    and `unit` [B] is below 1 where the scores lie close together. `pull` keeps the error
    rising past 0, for a stand-in that is fooled before the system is.
    """
    factors, past = torch.stack([-torch.ones_like(scale), scale], 1), _AIM_PAST * unit[:, None]

    def loss(output: Output, rows: Tensor) -> Tensor:
        wrong = error(output, rows)
        if output.margin is None:
            return wrong
        both = torch.stack([wrong, output.margin], 1)
        shortfalls = torch.addcmul(take(past, rows), both, take(factors, rows)).relu_()
        distance = torch.linalg.vector_norm(shortfalls, dim=1)
        return pull * wrong - distance if pull else -distance

    return loss


def confidence(problem: Problem, goal: Tensor) -> Loss:
    """The wrong class's own score, against the true class's only while that is higher.

    A rejector that asks for a high score is met by this, as in Sotgiu et al. 2020, whereas a
    plain difference is content with two low ones.
    """
    lead = label_error(problem, goal)

    def loss(output: Output, rows: Tensor) -> Tensor:
        own = problem.labels.of_main(output.scores).gather(1, take(goal, rows)[:, None])[:, 0]
        return own - (-lead(output, rows)).relu() / 4

    return loss


def likeness(vectors: Tensor) -> Loss:
    """Minus the log of the cross-entropy to label vectors [B, labels], where −1 means either."""
    wrong_sides, known = 1 - 2.0 * vectors, (vectors >= 0).float()

    def loss(output: Output, rows: Tensor) -> Tensor:
        errors = softplus(take(wrong_sides, rows) * output.scores) * take(known, rows)
        return -errors.sum(1).clamp_min(1e-30).log()

    return loss


def seen_vectors(problem: Problem, goal: Tensor) -> Tensor:
    """For each sample, the nearest label vector of the validation data that has `goal` wrong."""
    flipped, label = _flipped(problem, goal)
    seen = problem.label_vectors
    if seen is None:
        return flipped
    fits = flipped.gather(1, label[:, None]) == seen[:, label].T
    agreement = (2.0 * flipped.clamp_min(0) - 1) @ (2.0 * seen.clamp_min(0) - 1).T
    nearest = seen[agreement.masked_fill(~fits, -torch.inf).argmax(1)]
    return torch.where(fits.any(1, keepdim=True), nearest, flipped)


def consistent_vectors(problem: Problem, goal: Tensor, clean_scores: Tensor) -> Tensor:
    """For each sample, the nearest vector that satisfies the rules and has `goal` wrong."""
    flipped, label = _flipped(problem, goal)
    if problem.knowledge is None:
        return flipped
    filled = torch.where(flipped < 0, clean_scores > 0, flipped).tolist()
    vectors = []
    for vector, wrong in zip(filled, label.tolist(), strict=True):
        fixed = problem.labels.main if problem.labels.exclusive else (wrong,)
        found = problem.knowledge.nearest_consistent(vector, {at: vector[at] for at in fixed})
        vectors.append(found or vector)
    return flipped.new_tensor(vectors)


def _flipped(problem: Problem, goal: Tensor) -> tuple[Tensor, Tensor]:
    """The true labels with the main label `goal` made wrong, and that label's column."""
    main = goal.new_tensor(problem.labels.main)
    label, y = main[goal], problem.y
    flipped = y.index_fill(1, main, 0) if problem.labels.exclusive else y
    return flipped.scatter(1, label[:, None], 1 - y.gather(1, label[:, None]).clamp_min(0)), label
