"""Which loss to climb against a system, and how near an output is to evading it."""

from typing import Literal

import torch
from torch import Tensor

from bench import Output, Problem

from .evasion import confidence, consistent_vectors, likeness, nearness, seen_vectors
from .losses import Loss, cross_entropy, label_error, targeted_dlr, wrongness

Aim = Literal["error", "ratio", "confidence", "seen", "consistent", "direct"]
"""What a gradient run climbs before it turns to the margin. `direct` minds it from the start."""

_PULL = 0.02


class Aims:
    """Its losses are for the subset `rows` of the problem, with a `goal` for each."""

    def __init__(self, problem: Problem, guided: bool = False) -> None:
        self._problem, self._pull = problem, _PULL * guided
        self.clean = clean = problem.target(problem.x)
        self.rejects = clean.margin is not None
        self.clean_errors = problem.labels.errors(clean.scores, problem.y)
        self._unit = (1e4 * problem.labels.clearance(clean.scores)).clamp(1e-20, 1)
        # How far the error and the margin of each sample have ranged.
        self._low = clean.scores.new_full((len(problem.x), 2), torch.inf)
        self._high = -self._low

    @property
    def correct(self) -> Tensor:
        """[B]: right when clean, whatever the target, and accepted."""
        if self._problem.correct is not None:  # the searched view may round the other way
            return self._problem.correct
        return self._problem.labels.correct(self.clean, self._problem.y)

    @property
    def suited(self) -> list[Aim]:
        """The aims that suit this defence, the most promising first."""
        problem = self._problem
        if not self.rejects:
            return ["error"]
        scores: list[Aim] = ["confidence" if problem.labels.exclusive else "error", "direct"]
        if problem.knowledge is None:
            return scores
        vectors: list[Aim] = ["seen", "consistent"]
        return vectors + scores if problem.rejects_by_knowledge else scores + vectors[:1]

    def opening(self, rows: Tensor) -> Loss:
        """The margin loss, for distinct rows. It shows how the margin's scale compares with it."""
        error = wrongness(self._problem.subset(rows))

        def loss(output: Output, at: Tensor) -> Tensor:
            value = error(output, at)
            if output.margin is not None:
                seen, own = torch.stack([value, output.margin], 1).detach(), rows[at]
                self._low[own] = torch.minimum(self._low[own], seen)
                self._high[own] = torch.maximum(self._high[own], seen)
            return value

        return loss

    def nearness(self, rows: Tensor, goal: Tensor | None = None) -> Loss:
        part = self._problem.subset(rows)
        error, margin = (self._high - self._low)[rows].unbind(1)
        scale = torch.where((error > 0) & (margin > 0), error / margin, 1.0)
        wrong = wrongness(part) if goal is None else label_error(part, goal)
        return nearness(wrong, scale, self._unit[rows], self._pull)

    def loss(self, aim: Aim, rows: Tensor, goal: Tensor) -> Loss:
        part = self._problem.subset(rows)
        if aim == "ratio":
            return targeted_dlr(part, goal) if part.labels.target is None else cross_entropy(part)
        if aim == "seen":
            return likeness(seen_vectors(part, goal))
        if aim == "consistent":
            return likeness(consistent_vectors(part, goal, self.clean.scores[rows]))
        if aim == "direct":
            return self.nearness(rows, goal)
        return confidence(part, goal) if aim == "confidence" else label_error(part, goal)
