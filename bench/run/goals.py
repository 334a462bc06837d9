"""Attacks that seek something other than an evasion: a rejection, or the least margin.

Each gets a problem in which its goal reads as an evasion. The judge of the row itself then rules on
what it returns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from torch import Tensor

from ..runtime.seeding import seeded
from ..search.judge.ruling import Judge
from ..search.ledger import Ledger
from ..search.problem import Problem
from ..search.rejection_class import RejectionClass
from ..search.view import View
from ..system.system import System
from ..threat.output import Output


@dataclass(frozen=True)
class Reading:
    """A system as the judge confirms it for such an attack."""

    system: System
    read: Callable[[Output], Output]

    @property
    def draws(self) -> int:
        return self.system.draws

    def answer(self, x: Tensor, batch_size: int) -> Output:
        return self.read(self.system.answer(x, batch_size))


def without_margin(system: System) -> Reading:
    return Reading(system, lambda output: Output(output.scores))


def seeking_rejection(
    problem: Problem, judge: Judge, system: System
) -> tuple[Problem, Judge, Ledger, Reading]:
    """The same problem on a classifier that never rejects, and has a class "rejected" instead."""
    with seeded(judge.seed + 1):  # a randomised system's own draws stay unseen
        clean = system.answer(judge.x, judge.batch_size)
    rejection = RejectionClass.like(clean, judge.y, judge.criterion)
    y, criterion, target = rejection.truth(judge.y), rejection.criterion, problem.target
    ledger = Ledger(judge.x, y, criterion, judge.ball, [None])

    def extended(view: View) -> View:
        return rejection.view_of(view, system.margin)

    def rough() -> View | None:
        view = target._rough() if target._rough else None
        return None if view is None else extended(view)

    shown = replace(
        target,
        _view=extended(target._view),
        _stand_ins=tuple(map(extended, target._stand_ins)),
        _rough=cache(rough),
        _ledger=ledger,
    )
    problem = replace(problem, y=y, labels=criterion, target=shown)
    problem = replace(problem, knowledge=None, rejects_by_knowledge=False, label_vectors=None)
    judge = replace(judge, y=y, criterion=criterion)
    return problem, judge, ledger, Reading(system, rejection.added_to)
