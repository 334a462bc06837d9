"""Sends the points of many samples in one call, and counts them against the limit."""

import math

import torch
from torch import Tensor

from bench import Problem

from ..black_box.queried_sample import Answers

_LEAST_CHARGE = 0.25
"""Of a query whose answer was known already. It is free, but a race must end."""


class Calls:
    def __init__(self, problem: Problem, queries: int) -> None:
        self._problem, self._left = problem, float(queries)
        self._price: float | None = None
        """The most that a pass has cost, which is several queries behind some defences."""

    @property
    def left(self) -> int:
        """How many more points can be sent."""
        truth = self._metered()
        queries = self._left if truth is None else min(self._left, truth)
        return max(0, math.floor(queries / (self._price or 1)))

    @property
    def knows_price(self) -> bool:
        return self._price is not None or self._metered() is None

    def send(self, points: Tensor, rows: Tensor) -> Answers:
        before = self._metered()
        with torch.no_grad():
            output = self._problem.target(points, rows)
        self.charge(len(points), before)
        return Answers.of(self._problem, rows, points, output)

    def charge(self, passes: int, before: int | None) -> None:
        """For that many passes since the host's meter read `before`."""
        after = self._metered()
        if before is None or after is None:
            self._left -= passes
            return
        self._left -= max(before - after, _LEAST_CHARGE * passes)
        if before > after:
            self._price = max(self._price or 1, math.ceil((before - after) / passes))

    def _metered(self) -> int | None:
        return getattr(self._problem.target, "queries_left", None)
