"""What the race is for: an evasion within ε or, under noise, the least chance of holding."""

from dataclasses import replace
from itertools import count

import torch
from torch import Tensor

from bench import Output, Problem, Search, seeded

from ..batches import all_rows, choose
from ..black_box.tree_program import undecided
from .state import SearchState

_FIRST_LOOK, _SECOND_LOOK = 32, 32
"""Draws that compare two inputs, and further ones for an input that has failed them all."""
_TIE = 0.01
"""At most so much is added to a chance for being far from evading. It is under one draw."""


class Evasion:
    """A sample is done once any query, on any view, has evaded it."""

    gain = 0.5

    def __init__(self, problem: Problem, rough: bool, only_correct: bool) -> None:
        self._problem, self.own = problem, SearchState(problem, rough=rough)
        self.views = [self.own, *_stand_ins(problem)]
        # Rejected when clean, a sample is safe in an attack's cell but lost to the headline.
        self._counts = correct(problem, self.own.loss.clean) | (not only_correct)

    def gaps(self, view: SearchState) -> Tensor:
        unbroken = self._counts & undecided(self._problem)
        # To have evaded a stand-in, and not the system, says nothing of what is left.
        gap = view.gap().where(view.value < 0, self.own.gap())
        return gap.nan_to_num(1).clamp_min(1e-6) * unbroken

    def attempt(
        self, search: Search, view: SearchState, rows: Tensor, passes: int, at_once: int = 1
    ) -> None:
        view.run(search, rows, passes, at_once)
        self.take_over(search.name, view, rows)

    def take_over(self, name: str, view: SearchState, rows: Tensor) -> None:
        """Takes in what a search has found on the view. Queries may finish a stand-in's work."""
        if view is not self.own:
            self.own.offer(rows, view.best[rows])
        self._problem.target.credit(name)

    def proposal(self) -> Tensor:
        return self._problem.target.evading(self.own.best)


class Expectation:
    """Against a randomised system one wrong answer proves nothing.

    Every view averages over the noise (EOT, Athalye et al. 2018). Inputs are compared on draws of
    the system itself, and a sample is done only once it has failed many draws in a row.
    """

    gain = 1 / _FIRST_LOOK
    """One draw fewer that holds, since every part of a chance counts towards the figure."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._best = problem, problem.x.clone()
        self.views = _stand_ins(problem)
        self.own = self.views[0]
        self._seeds = count(int(problem.random.uniform()[0] * 2**24))
        rows = all_rows(problem.x)
        self._chance = self._chances(rows, problem.x, _FIRST_LOOK, next(self._seeds))
        self._close(rows)

    def gaps(self, view: SearchState) -> Tensor:
        return self._chance.clone()

    def attempt(
        self, search: Search, view: SearchState, rows: Tensor, passes: int, at_once: int = 1
    ) -> None:
        # The view's own best value may be luck, so each run starts from what the draws chose.
        view.best[rows], view.value[rows] = self._best[rows], -torch.inf
        view.run(search, rows, passes, at_once)
        self.take_over(search.name, view, rows)

    def take_over(self, name: str, view: SearchState, rows: Tensor) -> None:
        """Keeps the view's best inputs where they hold less often."""
        seed = next(self._seeds)  # the same draws for both, so that luck decides less
        old = self._chances(rows, self._best[rows], _FIRST_LOOK, seed)
        new = self._chances(rows, view.best[rows], _FIRST_LOOK, seed)
        better = new < old
        self._best[rows] = choose(better, view.best[rows], self._best[rows])
        self._chance[rows[better]] = new[better]
        self._close(rows[better])
        self._problem.target.credit(name, rows[better])

    def proposal(self) -> Tensor:
        return self._best

    def _close(self, rows: Tensor) -> None:
        """Ends the search for those rows whose input fails a second look as it did the first."""
        rows = rows[self._chance[rows] <= _TIE]
        if len(rows):
            chance = self._chances(rows, self._best[rows], _SECOND_LOOK, next(self._seeds))
            self._chance[rows] = chance * (chance > _TIE)

    def _chances(self, rows: Tensor, x: Tensor, draws: int, seed: int) -> Tensor:
        """The share of the draws that hold, with ties broken by how clearly they do."""
        problem, held = self._problem, x.new_zeros(len(rows))
        with seeded(seed, x.device):
            for _ in range(draws):
                lead = -problem.labels.loss(problem.target(x, rows), problem.y[rows])
                held += (lead > 0) + _TIE * (0.5 + lead.atan() / 4)
        return held / draws


def correct(problem: Problem, clean: Output) -> Tensor:
    """[B]: right when clean, and accepted. The judge's word counts, since a view may round."""
    return problem.labels.correct(clean, problem.y) if problem.correct is None else problem.correct


def _stand_ins(problem: Problem) -> list[SearchState]:
    targets = problem.target.stand_ins
    return [SearchState(replace(problem, target=target), stand_in=True) for target in targets]
