"""What every attack must do, checked on the toy task."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import BenchError
from ..knowledge.knowledge import Knowledge
from ..plugin.entries import Attack, Params
from ..plugin.registry import parameters
from ..plugin.rejector import rejection_threshold
from ..system.seeding import generator_states, seeded
from ..threat.ball import Ball
from ..threat.judge import proposal_of
from ..threat.ledger import Ledger
from ..threat.problem import Budget, Problem
from ..threat.randomness import keyed_randomness
from ..threat.target import Target
from .toy import CLASSES, Toy, state_of, toy

_BUDGET = Budget(steps=10, restarts=1, targets=2, queries=40)
_EPS = {"l2": 1.0, "linf": 0.15}
_ROUNDING = 1e-4


@dataclass(frozen=True)
class _Scene:
    norm: str
    exclusive: bool = True
    rejects: bool = False
    differentiable: bool = True

    def __str__(self) -> str:
        return (
            f"in {self.norm}"
            + ("" if self.exclusive else ", on labels that do not exclude each other")
            + (", against a defence that rejects" if self.rejects else "")
            + ("" if self.differentiable else ", on a model without gradients")
        )


class _Margin(nn.Module):
    def __init__(self, knowledge: Knowledge, val_scores: Tensor) -> None:
        super().__init__()
        self.knowledge = knowledge
        self.threshold = rejection_threshold(knowledge.log_loss_from_logits(val_scores), 0.1)

    def forward(self, scores: Tensor) -> Tensor:
        return self.knowledge.log_loss_from_logits(scores) - self.threshold


def check_attack(attack: Attack, /, **params: Any) -> None:
    """Runs the attack, with those parameters, in each setting that it declares it can handle.

    It must stay in the ball, leave its inputs, the model and the global generators alone, give
    the same result for the same seed, not depend on the batch unless it declares `pools`, and
    break at least one sample where that is easy.
    """
    chosen, broken = parameters(attack, {attack.name: params}), 0
    for scene in _scenes(attack):
        try:
            broken += _check_scene(attack, chosen, scene)
        except BenchError as error:
            raise AssertionError(f"{attack.name}, {scene}: {str(error).rstrip('.')}.") from error
    if not broken:
        raise AssertionError(
            f"{attack.name} broke no sample, though some lie next to the boundary. It would "
            "overstate robustness. Check the sign of its loss and the size of its steps."
        )


def _scenes(attack: Attack) -> Iterator[_Scene]:
    yield from map(_Scene, attack.norms)
    if not attack.single_label:
        yield _Scene(attack.norms[0], exclusive=False)
    if attack.aware:
        yield _Scene(attack.norms[0], rejects=True)
    if not attack.gradients:
        yield _Scene(attack.norms[-1], differentiable=False)


def _check_scene(attack: Attack, params: Params, scene: _Scene) -> int:
    """How many right samples the attack made wrong. A fault is a BenchError."""
    task = toy(max(CLASSES, attack.min_classes), scene.exclusive)
    model, x, y = task.classifier, task.test.inputs(), task.test.y
    before, rows = state_of(model), torch.arange(len(x))

    def run(rows: Tensor) -> Tensor:
        problem = _problem(attack, params, task, scene)
        with seeded(0):
            generators = generator_states()
            proposal = proposal_of(attack.run, problem, rows)
            if generator_states() != generators:
                raise BenchError("it uses or seeds a global generator. Draw from problem.random")
        if state_of(model) != before:
            raise BenchError("it changed the model. Only call problem.target")
        return proposal

    first = run(rows)
    if not torch.equal(run(rows), first):
        raise BenchError("two runs with the same seed differ. Draw from problem.random")
    if not attack.pools:
        for part in (rows[1::2].flip(0), rows[-4:-3]):
            if not torch.allclose(run(part), first[part], rtol=0, atol=_ROUNDING):
                raise BenchError(
                    "what it does to a sample depends on the rest of the batch. Keep losses, "
                    "norms and stopping rules per sample, or declare pools=True"
                )
    right = task.labels.wrongness(model(x), y) < 0
    return int((right & (task.labels.wrongness(model(first), y) >= 0)).sum())


def _problem(attack: Attack, params: Params, task: Toy, scene: _Scene) -> Problem:
    x, y, ball = task.test.inputs(), task.test.y, Ball.of(scene.norm, _EPS[scene.norm])
    margin = _Margin(task.knowledge, task.classifier(task.val.inputs())) if scene.rejects else None
    ledger = Ledger(x, y, task.labels, ball, [margin])
    rows, shown = torch.arange(len(x)), 0 if attack.aware else None
    problem = Problem(
        x=x,
        y=y,
        labels=task.labels,
        ball=ball,
        target=Target(task.classifier, ledger, shown, rows, len(x), scene.differentiable),
        budget=_BUDGET,
        random=keyed_randomness(0, attack.name, rows, x.device),
        params=params,
    )
    if not attack.aware:
        return problem
    return replace(
        problem,
        knowledge=task.knowledge,
        rejects_by_knowledge=scene.rejects,
        label_vectors=task.val.y.unique(dim=0),
    )
