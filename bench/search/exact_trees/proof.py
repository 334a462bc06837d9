"""Decides one sample: the cheap bound for each wrong answer first, and then its program.

The model itself rules on every candidate. Where it is right, as it may be at a tie, those leaves
are ruled out and the program is solved again. A proof is a generator, which yields the candidates
so that those of many samples can share a call.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...errors import NotApplicable
from ...threat.ball import Ball
from ...threat.tabular.integer_program import nearest_between
from .feature_sets import within_sets
from .goals import Goal
from .leaves import Leaves, reachable
from .program import Candidate, LeafProgram
from .splits import Splits, Start

_ROUNDING = 3e-6
"""Of a distance: by how much the judge's, in float32, may fall short of it."""
_TINY = 1e-30
"""A smaller value may round to 0 when the ball rescales it."""
_PATHS_PER_BRANCH = 25
"""To leaves within ε. The standard budget then keeps a sample's arrays to about 100 MB."""
_LEAVES_PER_BRANCH = 2
"""In one program. Its first node alone takes seconds at the standard budget's limit."""
_LEAVES_PER_NODE = 300
"""A node of a larger program counts as several branches."""
_LEAST_PROGRAMS, _BRANCHES_PER_TIE = 4, 100
"""For one wrong answer. It takes one more after each candidate that was no evasion."""
_NEAR_A_TIE = 1e-5
"""A larger lead outlasts the rounding of a softmax, and of a forest's sums in any order."""


class Answer(NamedTuple):
    """The model's, for a candidate."""

    is_right: bool
    scores: np.ndarray
    leaves: np.ndarray
    """[trees]: those that its input reaches."""


class Finding(NamedTuple):
    is_proved: bool = False
    point: Tensor | None = None
    """At which the model is wrong."""


Proof = Generator[Tensor, Answer, Finding]


@dataclass(frozen=True)
class Sample:
    splits: Splits
    start: Start
    origin: Tensor
    """[1, ...], as a point of the ball."""
    ball: Ball
    goals: list[Goal]
    branches: float
    deepest: bool

    def decide(self) -> Proof:
        radius = float(self.ball.reach) * (1 + _ROUNDING)
        budget, most = self.splits.budget(radius), _PATHS_PER_BRANCH * self.branches
        if (leaves := reachable(self.splits, self.start, budget, most)) is None:
            return Finding()
        spares = [goal.spare(leaves).min() for goal in self.goals]
        for at in np.argsort(spares, kind="stable")[::-1]:
            if spares[at] >= 0:
                finding = yield from self._seek(self.goals[at], leaves, radius)
                if not finding.is_proved:
                    return finding
        return Finding(self._starts_within_bounds())

    def _seek(self, goal: Goal, in_reach: Leaves, radius: float) -> Proof:
        leaves = goal.narrowed(in_reach)
        if leaves is not None and self.splits.order == 0:
            leaves = within_sets(self.splits, leaves, goal, int(self.splits.budget(radius)))
        if leaves is None:
            return Finding(is_proved=True)
        size = int((leaves.of_tree(np.add, np.ones(len(leaves.node))) > 1).sum())
        if size > _LEAVES_PER_BRANCH * self.branches:
            return Finding()
        program, is_sound = LeafProgram(self.splits, self.start, leaves, goal, radius), True
        nodes = int(np.ceil(self.branches / max(1, size / _LEAVES_PER_NODE)))
        seeks_best = False  # after a miss, so that near ties are not tried one by one
        for _ in range(_LEAST_PROGRAMS + int(nodes / _BRANCHES_PER_TIE)):
            solution = program.solve(nodes, best=self.deepest or seeks_best)
            seeks_best = True
            if solution.values is None:
                return Finding(is_sound and solution.is_infeasible)
            candidate = program.candidate(solution.values)
            if not self.ball.contains(self._point(candidate.values), self.origin):
                program.bar_moves(candidate)
                continue
            if (point := self._valid_point(candidate)) is not None:
                answer = yield point
                if not answer.is_right:
                    return Finding(point=point)
                if not goal.minds_other_labels and self._other_labels_may_decide(answer, goal):
                    finer = replace(goal, minds_other_labels=True)
                    return (yield from self._seek(finer, in_reach, radius))
                if self._refutes(answer, candidate, goal):
                    is_sound &= not self._chance_may_decide(answer, goal)
                    seeks_best = not program.bar_tie(candidate)
                    continue
            elif program.correct_squares(solution.values):
                continue
            # Without the model's word on those very leaves, the search goes on but proves nothing.
            program.bar_leaves(candidate)
            is_sound = False
        return Finding()

    def _refutes(self, answer: Answer, candidate: Candidate, goal: Goal) -> bool:
        """Whether the right answer was for the candidate's leaves."""
        splits, own = self.splits, candidate.leaves
        value, content = splits.value[answer.leaves], splits.content[answer.leaves]
        if self._shortfall(answer, goal) < -goal.doubt:
            raise NotApplicable("the model is right at an input where its trees are clearly wrong")
        return bool((goal.contents(value, content) == goal.contents(own.value, own.content)).all())

    def _shortfall(self, answer: Answer, goal: Goal) -> float:
        """By how much the leaves of the answer miss the goal."""
        return -float((goal.leads @ self.splits.value[answer.leaves].sum(0, np.float64)).min())

    def _other_labels_may_decide(self, answer: Answer, goal: Goal) -> bool:
        """The model's scores must confirm a lead, since a loader moves tied ones apart."""
        if self.splits.ties != "all leaves" or goal.leads.any(0).all():
            return False
        ours, its = self._shortfall(answer, goal), -(goal.leads @ answer.scores).min()
        return not (its > _NEAR_A_TIE and abs(its - ours) < ours / 2)

    def _chance_may_decide(self, answer: Answer, goal: Goal) -> bool:
        splits = self.splits
        contents = goal.contents(splits.value[answer.leaves], splits.content[answer.leaves])
        is_near = self._shortfall(answer, goal) <= _NEAR_A_TIE + splits.error
        return splits.ties == "chance" and is_near and bool((contents >= 0).any())

    def _valid_point(self, candidate: Candidate) -> Tensor | None:
        """One in the ball that reaches its leaves, and keeps to the relations."""
        table, values = self.splits.table, candidate.values
        if table is None or not table.relations.broken(torch.from_numpy(values)).any():
            return self._point(values)
        related = table.relations.involved.any(0).numpy()
        low, high = (np.where(related, end, values) for end in (candidate.low, candidate.high))
        radius = float(self.ball.eps)
        found = nearest_between(table, self.splits.order, self.start.values, low, high, radius)
        if found is None or not self.ball.contains(point := self._point(found), self.origin):
            return None
        return point

    def _point(self, values: np.ndarray) -> Tensor:
        if self.splits.table is None:
            return torch.from_numpy(values).to(self.origin).view_as(self.origin)
        is_tiny = (values != self.start.values) & (abs(values) < _TINY)
        values = np.where(is_tiny, np.sign(values) * _TINY, values)
        return self.ball.origin_of(self.splits.table.inputs(torch.from_numpy(values)[None]))

    def _starts_within_bounds(self) -> bool:
        """Data may exceed them by rounding. The judge then leaves such a value, or clips it for
        free, in L0 and on levels. The trees are known only within the bounds."""
        start, ball = self.start, self.ball
        is_within = ((start.low <= start.values) & (start.values <= start.high)).all()
        return bool(is_within or not (ball.counts or ball.domain.levels))
