"""The multi-label knowledge-driven attack (Melacci et al., Eqs. 10 and 11)."""

import math

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from bench import Output, Params, Problem

from ..batches import choose, cosine_decay, rows_where
from ..driver import State

_PAPER_STEPS = 50
_PAPER_KAPPA = 2.0


class MkaParams(Params):
    steps: PositiveInt | None = None
    """Steps for each α. Unless set, the paper's 50, or the budget's if that is fewer."""
    kappa: NonNegativeFloat | None = None
    """Where a logit stops being pushed. Unless set, 2; ∞ for exclusive labels when α is 0."""
    alphas: tuple[NonNegativeFloat, ...] = Field((0.1, 1.0, 10.0), min_length=1)
    """The weights of the constraint loss that are tried against knowledge rejection."""


def mka(problem: Problem) -> Tensor:
    """Each sample gets the first α that evades, or else the one with the lowest objective."""
    proposal = problem.x.clone()
    lowest = problem.x.new_full((len(proposal),), torch.inf)
    for alpha in problem.params.alphas if problem.rejects_by_knowledge else (0.0,):
        rows = rows_where(lowest > -torch.inf)
        if len(rows) == 0:
            break
        x, objective = _descend(problem.subset(rows), alpha)
        proposal[rows] = choose(objective < lowest[rows], x, proposal[rows])
        lowest[rows] = torch.minimum(objective, lowest[rows])
    return proposal


def _descend(problem: Problem, alpha: float) -> tuple[Tensor, Tensor]:
    """Projected gradient descent. Returns the best iterate and its objective, −∞ if it evades."""
    ball, params, labels = problem.ball, problem.params, problem.labels
    steps = params.steps or min(problem.budget.steps, _PAPER_STEPS)
    unbounded = labels.exclusive and alpha == 0
    kappa = (math.inf if unbounded else _PAPER_KAPPA) if params.kappa is None else params.kappa

    def objective(scores: Tensor, y: Tensor, move_on: bool) -> Tensor:
        value = pair_objective(labels.of_main(scores), labels.of_main(y), kappa, move_on)
        if alpha > 0 and problem.knowledge is not None:
            value = value + alpha * problem.knowledge.log_loss_from_logits(scores).exp()
        return value

    def loss(output: Output, rows: Tensor) -> Tensor:
        # With exclusive labels, a second wrong class would only break the rules.
        return objective(output.scores, problem.y[rows], move_on=not labels.exclusive)

    s = State.at(problem, problem.x)
    evades = torch.zeros_like(s.best_value, dtype=torch.bool)
    for step in range(steps + 1):
        value, gradient, output = problem.target.gradient(s.x, loss)
        if not labels.exclusive:
            value = objective(output.scores, problem.y, move_on=False)
        # Without the constraint loss, the attacker is the paper's blind one.
        evading = labels.evades(output if alpha > 0 else Output(output.scores), problem.y)
        s.keep(torch.where(evading == evades, -value >= s.best_value, evading), s.x, -value)
        evades |= evading
        size = ball.eps * cosine_decay(step, steps) / 2
        s.x = ball.project(s.x - size * ball.steepest(gradient), problem.x)
    return s.best, (-s.best_value).masked_fill(evades, -torch.inf)


def pair_objective(logits: Tensor, y: Tensor, kappa: float, move_on: bool) -> Tensor:
    """Eq. 10: max(l_p, −κ) − min(l_n, κ), for the lowest positive p and the highest negative n.

    With `move_on`, a label that is past κ gives way to the next one.
    """

    def nearest(wrong_side: Tensor, members: Tensor) -> Tensor:
        candidates = members & (wrong_side < kappa) if move_on else members
        highest = wrong_side.masked_fill(~candidates, -torch.inf).amax(1).clamp_max(kappa)
        spent = torch.where(members.any(1), kappa, 0.0)
        return torch.where(candidates.any(1), highest, spent)

    return -nearest(-logits, y == 1) - nearest(logits, y == 0)
