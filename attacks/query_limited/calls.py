"""Every query of the race passes here, and is counted against the limit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from bench import Output, Problem

_LEAST_CHARGE = 0.25
"""For an input whose answer the host had kept. That is free, but a race must end."""


class Calls:
    def __init__(self, problem: Problem, queries: int) -> None:
        self._target, self._queries, self._spent = problem.target, queries, 0.0
        self._price: int | None = None
        """The most that a pass has cost, which is several queries behind some defences."""

    @property
    def is_metered(self) -> bool:
        return self._target.queries_left is not None

    @property
    def knows_price(self) -> bool:
        return self._price is not None or not self.is_metered

    @property
    def passes(self) -> int:
        """In all, spent or not."""
        return self._queries // (self._price or 1)

    @property
    def spent(self) -> int:
        return math.ceil(self._spent)

    @property
    def left(self) -> int:
        """How many more points can be sent."""
        queries = self._queries - self._spent
        if self._target.queries_left is not None:
            queries = min(queries, self._target.queries_left)
        return max(0, math.floor(queries / (self._price or 1)))

    def send(self, points: Tensor, rows: Tensor) -> Output:
        with self.counting(len(points)):
            return self._target(points, rows)

    @contextmanager
    def counting(self, passes: int) -> Iterator[None]:
        """For calls of at most so many passes. The host's meter, if there is one, knows better."""
        before = self._target.queries_left
        yield
        after = self._target.queries_left
        if before is None or after is None:
            self._spent += passes
            return
        self._spent += max(before - after, _LEAST_CHARGE * passes)
        if before > after:
            self._price = max(self._price or 1, math.ceil((before - after) / passes))
