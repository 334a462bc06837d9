"""The turns of the searches that `--search` adds, which call the target themselves."""

from collections import defaultdict

import torch
from torch import Tensor

from bench import Problem, Search, Trial

from ..black_box.queried_sample import Answers
from .calls import Calls
from .runner import Runner

_TURNS = (0.9, 0.6, 0.35)
"""The shares of the queries that are left when they get one."""
_OWN_SHARES = 2
"""The race keeps what two of them would get."""
_MOST_PASSES = 300
"""In a turn, since each may be a call."""


class AddedSearches:
    def __init__(self, problem: Problem, calls: Calls) -> None:
        self._problem, self._calls = problem, calls
        self._searches = [search for search in problem.searches if search.needs != "gradients"]
        self._turns = list(_TURNS) if self._searches else []
        self._memories: dict[str, dict[str, Tensor]] = defaultdict(dict)

    @property
    def are_due(self) -> bool:
        return bool(self._turns) and self._calls.left <= self._turns[0] * self._calls.passes

    def take_turn(self, runners: list[Runner]) -> None:
        """If their share is too little for every sample, the nearest get it."""
        self._turns.pop(0)
        share = self._calls.passes // (len(_TURNS) * (_OWN_SHARES + len(self._searches)))
        for search in self._searches:
            unbroken = [one for one in runners if one.sample.goal == 0 or not one.is_broken]
            allowed = min(share, self._calls.left)
            nearest = sorted(unbroken, key=lambda runner: runner.remoteness)
            if chosen := nearest[: allowed // (search.least_passes + 1)]:
                passes = min(allowed // len(chosen) - 1, max(_MOST_PASSES, search.least_passes))
                self._run(search, chosen, passes)

    def _run(self, search: Search, runners: list[Runner], passes: int) -> None:
        problem, memory = self._problem, self._memories[search.name]
        rows = torch.tensor([runner.sample.row for runner in runners], device=problem.x.device)
        part, bests = problem.subset(rows), [runner.sample.best for runner in runners]
        trial = Trial(
            best=torch.cat([best.point for best in bests]),
            classes=torch.cat([best.answers.errors for best in bests]).argmax(1),
            loss=lambda output, at: part.labels.loss(output, part.y[at]),
            passes=passes,
            memory={name: kept[rows] for name, kept in memory.items()},
        )
        with self._calls.counting(passes * len(rows)):
            points = part.ball.project(search.run(part, trial), part.x)
        part.target.credit(search.name)
        for name, values in trial.memory.items():
            kept = memory.setdefault(name, values.new_zeros(len(problem.x), *values.shape[1:]))
            kept[rows] = values
        if self._calls.left >= len(rows):
            answers = Answers.of(problem, rows, points, self._calls.send(points, rows))
            for at, runner in enumerate(runners):
                runner.note(search.name, points[at : at + 1], answers.only(at))
