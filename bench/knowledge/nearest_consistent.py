"""The 0/1 vector nearest to a given one that satisfies the rules, as an integer programme."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

from ..errors import BenchError
from .formula import Formula

_OPTIMAL, _INFEASIBLE = 0, 2


class _Literal(NamedTuple):
    variable: int
    on: bool = True

    def __invert__(self) -> "_Literal":
        return _Literal(self.variable, not self.on)


class ConsistentVectors:
    """The integer programme. It keeps no solver, so it can be pickled and has no state."""

    def __init__(self, formulas: Iterable[Formula], labels: int) -> None:
        self._labels = self._variables = labels
        self._entries: list[tuple[int, int, int]] = []
        self._bounds: list[tuple[float, float]] = []
        self._answers: dict[tuple, tuple[int, ...] | None] = {}
        self._count([], 0)  # scipy needs a row, even where there is no rule
        for formula in formulas:
            self._require(formula)
        rows, columns, signs = np.array(self._entries, dtype=np.int32).reshape(-1, 3).T
        matrix = coo_array((signs, (rows, columns)), shape=(len(self._bounds), self._variables))
        self._constraint = LinearConstraint(matrix.tocsc(), *np.array(self._bounds).T)

    def nearest(self, vector: Sequence[int], fixed: Mapping[int, int]) -> tuple[int, ...] | None:
        question = (tuple(vector), tuple(sorted(fixed.items())))
        if question not in self._answers:
            self._answers[question] = self._solve(vector, fixed)
        return self._answers[question]

    def _solve(self, vector: Sequence[int], fixed: Mapping[int, int]) -> tuple[int, ...] | None:
        cost, low, high = (np.full(self._variables, value) for value in (0.0, 0.0, 1.0))
        cost[: self._labels] = 1 - 2 * np.array(vector)
        for label, value in fixed.items():
            low[label] = high[label] = value
        result = milp(
            cost,
            integrality=np.ones(self._variables),
            bounds=Bounds(low, high),
            constraints=self._constraint,
            options={"mip_rel_gap": 0},
        )
        if result.status == _INFEASIBLE:
            return None
        if result.status != _OPTIMAL:
            raise BenchError(
                f"The search for labels that satisfy the rules failed: {result.message}"
            )
        return tuple(round(value) for value in result.x[: self._labels])

    def _count(self, literals: Sequence[_Literal], low: float, high: float = np.inf) -> None:
        """Requires that between `low` and `high` of `literals` hold."""
        row, off = len(self._bounds), sum(not literal.on for literal in literals)
        self._entries += [(row, variable, 1 if on else -1) for variable, on in literals]
        self._bounds.append((low - off, high - off))

    def _require(self, formula: Formula) -> None:
        if isinstance(formula, int) or formula.operator in ("not", "iff"):
            self._count([self._literal(formula)], 1)
        elif formula.operator == "and":
            for part in formula.parts:
                self._require(part)
        else:
            most = np.inf if formula.operator == "or" else 1
            self._count([self._literal(part) for part in formula.parts], 1, most)

    def _literal(self, formula: Formula) -> _Literal:
        """A literal that holds exactly where `formula` does (Tseitin's encoding)."""
        if isinstance(formula, int):
            return _Literal(formula)
        parts = [self._literal(part) for part in formula.parts]
        match formula.operator:
            case "not":
                return ~parts[0]
            case "or":
                return self._any(parts)
            case "and":
                return ~self._any([~part for part in parts])
            case "iff":
                return self._any([~self._any(parts), ~self._any([~part for part in parts])])
            case "exactly_one" | "exactly_one_dnf":
                some, two = parts[0], []
                for part in parts[1:]:
                    two.append(~self._any([~some, ~part]))
                    some = self._any([some, part])
                return ~self._any([~some, *two])

    def _any(self, parts: Sequence[_Literal]) -> _Literal:
        whole = _Literal(self._variables)
        self._variables += 1
        self._count([~whole, *parts], 1)
        for part in parts:
            self._count([whole, ~part], 1)
        return whole
