"""Builds a mixed-integer linear program, and solves it with HiGHS through scipy's `milp`."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

Terms = Iterable[tuple[int, float]]
"""Variables with their weights."""


class Solution(NamedTuple):
    values: np.ndarray | None
    """Of the variables, if any were found that keep to the constraints."""
    is_infeasible: bool
    """Whether there are none. Otherwise the nodes ran out, or HiGHS failed."""


class Program:
    """The least cost is sought. Wherever it takes an array, one number may stand for all."""

    def __init__(self) -> None:
        self._variables = np.empty((4, 0))
        self._cells: list[np.ndarray] = []
        self._limits: list[np.ndarray] = []
        self._rows = 0

    def variables(
        self, count: int, low: Any = 0, high: Any = 1, whole: bool = False, cost: Any = 0
    ) -> np.ndarray:
        added = np.broadcast_arrays(low, high, whole, cost, np.empty(count))[:4]
        first = self._variables.shape[1]
        self._variables = np.concatenate([self._variables, added], 1)
        return first + np.arange(count)

    def variable(self, low: float, high: float, whole: bool = False, cost: float = 0) -> int:
        return int(self.variables(1, low, high, whole, cost)[0])

    def rows(self, count: int, *cells: tuple[Any, ...], low: Any = -np.inf, high: Any) -> None:
        """Constraints on `count` sums. Each of `cells` has their rows, variables and weights."""
        for row, variable, weight in cells:
            self._cells.append(np.stack(np.broadcast_arrays(self._rows + row, variable, weight)))
        self._limits.append(np.stack(np.broadcast_arrays(low, high, np.empty(count))[:2]))
        self._rows += count

    def at_most(self, terms: Terms, limit: float) -> None:
        self.rows(1, (0, *np.reshape(list(terms), (-1, 2)).T), high=limit)

    def highest(self, terms: Terms) -> float:
        return sum(weight * self._variables[int(weight > 0), at] for at, weight in terms)

    def solve(self, nodes: int, gap: float, **options: Any) -> Solution:
        """Stops within the relative `gap` of the least cost, or after so many nodes."""
        from scipy.optimize import milp
        from scipy.sparse import csc_matrix

        low, high, whole, cost = self._variables
        row, variable, weight = np.concatenate(self._cells, 1)
        places = row.astype(np.int32), variable.astype(np.int32)
        matrix = csc_matrix((weight, places), (self._rows, len(cost)))
        program = {
            "integrality": whole,
            "bounds": (low, high),
            "constraints": (matrix, *np.concatenate(self._limits, 1)),
        }
        options |= {"mip_rel_gap": gap, "node_limit": nodes}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Unrecognized options")  # it passes them on
            found = milp(cost, **program, options=options | {"threads": 1})
            # HiGHS refuses that if other code has started it with more threads.
            if found.x is None and "HiGHS Status 0" in found.message:
                found = milp(cost, **program, options=options)
        # The status 2 also stands for a program that HiGHS could not read.
        return Solution(found.x, found.status == 2 and "is infeasible" in found.message)
