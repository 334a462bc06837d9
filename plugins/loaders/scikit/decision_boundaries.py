"""Compares a model's scores with its `predict` on both sides of its decision boundaries.

The usual reasons to override `predict`, a threshold or a weight for each class, add a constant to
each logit. Where the two differ, such constants are fitted. They only steer the attacks: `predict`
still decides, and nothing is certified.
"""

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import linprog
from torch import Tensor, nn

from .estimator_scores import Estimator
from .link_functions import Rescaling

_SEEDS = 128
_HALVINGS = 22
"""About as many as float32 has digits."""
_RIVALS = 8
_SHRINKAGE = 1e-2
"""The penalty on an offset, beside 1 for a wrong answer. It keeps needless offsets at 0."""
_TOLERANCE = 1e-4
"""Relative to the largest score, as in the host's check of a translation."""


@torch.no_grad()
def has_same_boundaries(model: Estimator, seeds: Tensor) -> bool:
    """Whether the scores favour what `predict` answers, up to rounding."""
    x = torch.cat([seeds, *_boundary_pairs(model, seeds)])
    scores, answers = model.scores(x), model.predicted(x)
    if model.multilabel:
        shortfall = torch.where(answers, -scores, scores)
    else:
        shortfall = scores.amax(1) - scores[answers]
    return bool(shortfall.max() <= _TOLERANCE * scores.abs().max())


def move_boundaries(model: Estimator, seeds: Tensor) -> float:
    """Shifts the model's scores. Returns the share of the seeds at which they then agree."""
    with torch.no_grad():
        x = torch.cat([seeds, *_boundary_pairs(model, seeds)])
        scores, answers = model.scores(x).double(), model.predicted(x)
    if model.multilabel:
        # A label is a choice between its score and 0.
        duels = torch.stack([torch.zeros_like(scores), scores], 2).unbind(1)
        fitted = map(_fitted, duels, answers.long().T)
        offsets = torch.cat([pair.diff() for pair in fitted])
        agrees = ((scores + offsets > 0) == answers).all(1)
    else:
        offsets = _fitted(scores, answers.long().argmax(1))
        agrees = (scores + offsets).argmax(1) == answers.long().argmax(1)
    model.scores = nn.Sequential(model.scores, Rescaling(1, offsets.numpy()))
    return float(agrees[: len(seeds)].float().mean())


def varied_inputs(model: Estimator) -> Tensor:
    """Random inputs. With a gradient, also the corners where a class is most and least likely."""
    inputs = model.inputs
    x = inputs.random(_SEEDS)
    if model.translation is None:
        return x
    x.requires_grad_()
    with torch.enable_grad():
        scores = model.translation(x)
        rows = torch.arange(len(x))
        lead = scores if model.multilabel else scores - scores.mean(1, keepdim=True)
        (gradient,) = torch.autograd.grad(lead[rows, rows // 2 % scores.shape[1]].sum(), x)
    rises = (gradient > 0) ^ (rows[:, None] % 2 == 1)
    return torch.cat([x.detach(), inputs.existing(inputs.high.where(rises, inputs.low))])


def _boundary_pairs(model: Estimator, seeds: Tensor) -> tuple[Tensor, Tensor]:
    """Bisects from each seed to a random other one that gets another answer."""
    answers = model.predicted(seeds)
    differs = (answers[:, None] != answers).any(2)
    if not differs.any():
        return seeds[:0], seeds[:0]
    generator = torch.Generator().manual_seed(0)
    near, far = seeds, seeds[torch.multinomial(differs.float(), 1, generator=generator)[:, 0]]
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        stays = (model.predicted(model.inputs.existing(middle)) == answers).all(1, keepdim=True)
        near, far = middle.where(stays, near), far.where(stays, middle)
    return model.inputs.existing(near), model.inputs.existing(far)


def _fitted(scores: Tensor, answers: Tensor) -> Tensor:
    """The offsets [classes] with the least hinge loss, from scores [B, classes] and answers [B]."""
    count, classes = scores.shape
    rivals = scores.topk(min(classes, _RIVALS)).indices
    rows = torch.arange(count).repeat_interleave(rivals.shape[1]).numpy()
    rival, answer = rivals.flatten().numpy(), answers.numpy()[rows]
    of_class, of_row = sparse.eye(classes, format="csr"), sparse.eye(count, format="csr")
    gains = of_class[rival] - of_class[answer]
    # The variables are the offsets' positive parts, their negative parts, and each row's loss.
    solution = linprog(
        np.concatenate([np.full(2 * classes, _SHRINKAGE), np.ones(count)]),
        A_ub=sparse.hstack([gains, -gains, -of_row[rows]]),
        b_ub=scores.numpy()[rows, answer] - scores.numpy()[rows, rival],
    ).x
    return torch.from_numpy(solution[:classes] - solution[classes : 2 * classes])
