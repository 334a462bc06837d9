"""Runs one of the attacks' own searches on a training batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ...search.ledger import Ledger
from ...search.problem import BUDGETS, Problem, Search
from ...search.target import Target
from ...search.trial import Trial
from ...search.view import View
from ...threat.ball import Ball, realised
from ...threat.criterion import Criterion
from ...threat.randomness import keyed_randomness


class _NoEvasions(Ledger):
    """Keeps no query, so that a search goes on past the first evasion, to the highest loss."""

    def note(self, *_: Any) -> None:
        pass


@dataclass(frozen=True)
class Adversary:
    classifier: nn.Module
    criterion: Criterion
    search: Search
    """With its parameters bound."""
    steps: int

    def examples(
        self, ball: Ball, x: Tensor, y: Tensor, loss: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Valid inputs like `x`, within the ball, at which `loss(scores, rows)` [B] is high.

        Its randomness comes from torch's global generator.
        """
        rows = torch.arange(len(x), device=x.device)
        ledger = _NoEvasions(x, y, self.criterion, ball, [None])
        view = View(judged=self.classifier, module=self.classifier)
        problem = Problem(
            x=ledger.origin,
            y=y,
            labels=self.criterion,
            ball=ball,
            target=Target(view, ledger, 0, rows, len(x)),
            budget=BUDGETS["quick"],
            random=keyed_randomness(int(torch.randint(2**31, ())), "", rows, x.device),
            params=None,
        )
        # For a search that aims at a class: any wrong one, which costs no pass to choose.
        classes = self.criterion.errors(torch.rand(y.shape, device=x.device), y).argmax(1)
        trial = Trial(
            best=problem.x,
            classes=classes,
            loss=lambda output, at: loss(output.scores, at),
            passes=self.steps + 1,
        )
        points = ball.project(self.search.run(problem, trial).detach(), problem.x)
        return realised(ball, points, x)[1]
