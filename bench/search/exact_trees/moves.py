"""The integer variables of the program, which say where each feature goes, and ε on them.

A number has one for each threshold that it can cross (Kantchelian et al. 2016), and a category one
for each other value. Between two thresholds the nearest value is the best, so that the cost of
each further threshold is a constant, in L2 too.
"""

import math

import numpy as np
from scipy import sparse

from ...threat.mixed_integer import Program
from ...threat.tabular.integer_program import Ways, add_cost, add_relations, add_ways
from .splits import Splits, Start

_ROOM = 1e-5
"""Added to ε and to the relations, ten times HiGHS's tolerance, which thus cuts off no evasion."""


class Moves:
    """For the splits `nodes`. Its arrays are [moves], sorted by feature, side and distance."""

    def __init__(self, program: Program, splits: Splits, start: Start, nodes: np.ndarray) -> None:
        self._program, self._splits, self._start = program, splits, start
        self._ways = Ways([] for _ in start.values)
        """For the features in relations."""
        self._squares: list[tuple[int, int, float]] = []
        """In L2: each of those, its cost variable, and the change that costs 1."""
        self.test, crossing = self._list(nodes)
        """[nodes]: a number that the splits share which test the same."""
        self.variables = program.variables(len(self.feature), whole=True)
        self.crossing = sparse.coo_matrix(crossing)
        """[tests, moves]: 1 where a move crosses a test. At most one of a test's is made."""
        self._further = np.zeros(len(self.feature), bool)
        """Whether it goes on from the one before."""
        self._further[1:] = (np.diff(self.feature) == 0) & (np.diff(self._side) == 0)
        self._further &= self._side != 0
        on = self.variables[self._further]
        rows = np.arange(len(on))
        program.rows(len(on), (rows, on, 1), (rows, on - 1, -1), high=0)
        features, rows = np.unique(self.feature[~self._further], return_inverse=True)
        program.rows(len(features), (rows, self.variables[~self._further], 1), high=1)

    def keep_within(self, radius: float) -> None:
        """Adds ε, and the relations. L∞ needs nothing, since only moves within it are listed."""
        program, splits = self._program, self._splits
        costs = self._add_relations(radius) if splits.table and splits.table.stated else {}
        if splits.order == math.inf:
            return
        budget = splits.budget(radius) or 1
        share = abs(self.value - self._start.values[self.feature]) / splits.span[self.feature]
        cost = np.where(self._side == 0, 1, share) ** splits.order
        added = (cost - np.roll(cost, 1) * self._further) / budget
        # Each group that changes, or that a relation may change, pays through one variable.
        features, rows = np.unique(self.feature, return_inverse=True)
        for group in set(splits.group[features].tolist()) - set(costs):
            costs[group] = program.variable(0, 1 + _ROOM), 1.0
        variable, unit = np.reshape([costs[one] for one in splits.group[features]], (-1, 2)).T
        paying = np.arange(len(features)), variable, -unit
        program.rows(len(features), (rows, self.variables, added), paying, high=0)
        program.at_most(costs.values(), 1 + _ROOM)

    def made(self, tests: np.ndarray, solution: np.ndarray) -> np.ndarray:
        """The furthest move of each feature that the solution needs to cross these tests."""
        crossing = self.crossing
        needed = np.isin(crossing.row, tests) & (solution[self.variables[crossing.col]] > 0.5)
        moves = np.unique(crossing.col[needed])
        return moves[np.diff(self.feature[moves], append=-1) != 0]

    def correct_squares(self, solution: np.ndarray) -> bool:
        """Adds a tangent wherever the solution pays too little. Says whether it did."""
        corrected = False
        for at, cost, reach in self._squares:
            change = sum(solution[way.variable] * way.size for way in self._ways[at]) / reach
            if solution[cost] < change**2 - _ROOM:
                add_cost(self._program, self._ways[at], 2, reach, cost, np.array([change]))
                corrected = True
        return corrected

    def related_categories(self, solution: np.ndarray) -> dict[int, float]:
        """By feature: its value, which a relation may need to change though no tree does."""
        table, start = self._splits.table, self._start.values
        return {
            at: start[at] + sum(way.step for way in ways if solution[way.variable] > 0.5)
            for at, ways in enumerate(self._ways)
            if ways and table is not None and table.is_category[at]
        }

    def _list(self, nodes: np.ndarray) -> tuple[np.ndarray, sparse.csr_matrix]:
        splits, start = self._splits, self._start
        own, sets = splits.own_side(nodes, start), splits.member_set[nodes]
        side = np.where(sets < 0, 1 - 2 * own, 0)
        across = np.where(sets < 0, side * splits.sides[nodes, 1 - own], sets)
        keys = np.stack([splits.feature[nodes], side, across])
        first, test = _distinct(keys)
        nodes, own, sets, keys = nodes[first], own[first], sets[first], keys[:, first]
        # A test of a number has its own move. One of a category has those to its other side.
        numbers, categories = np.flatnonzero(sets < 0), np.flatnonzero(sets >= 0)
        other = splits.members[sets[categories]] != own[categories, None]
        other &= np.arange(other.shape[1]) <= start.high[splits.feature[nodes[categories]], None]
        rows, codes = other.nonzero()
        tests = np.concatenate([numbers, categories[rows]])
        keys = keys[:, tests]
        keys[2, len(numbers) :] = codes
        first, move = _distinct(keys)
        self.feature, self._side = keys[:2, first].astype(int)
        self.value = keys[2, first] * np.where(self._side, self._side, 1)
        """The nearest that makes the move."""
        self._short = splits.sides[nodes, own][tests[first]]
        """For a number, the furthest that does not."""
        cells = np.ones(len(tests)), (tests, move)
        return test, sparse.csr_matrix(cells, (len(nodes), len(first)))

    def _add_relations(self, radius: float) -> dict[int, tuple[int, float]]:
        """Returns each related feature's cost variable, and the share of ε that 1 of it takes.

        Such a feature may go further than any tree needs, so it also has its value as a variable.
        """
        program, splits, start = self._program, self._splits, self._start.values
        table, order = splits.table, splits.order
        assert table is not None
        reach = min(1.0, radius) if order else float(radius >= 1)
        ways, costs = self._ways, {}
        for at in np.flatnonzero(table.relations.involved.any(0).numpy() & (reach > 0)).tolist():
            ways[at] = add_ways(program, table, at, start, reach * (1 + _ROOM))
            if ways[at] and order != math.inf:
                variable = program.variable(0, 2, whole=order == 0)
                add_cost(program, ways[at], order, reach * (1 + _ROOM), variable)
                if order == 2:
                    self._squares.append((at, variable, reach * (1 + _ROOM)))
                costs[at] = variable, reach**order / splits.budget(radius)
            self._tie_to(at, reach)
        sizes = (table.relations.weights.abs() * table.spans).amax(1)
        limits = table.relations.outer_limits + _ROOM * sizes * max(reach, 0.01)
        add_relations(program, table, start, ways, limits.numpy())
        return costs

    def _tie_to(self, at: int, reach: float) -> None:
        """Keeps the feature's value on the side of each threshold that its move says."""
        ways = self._ways
        own, now = np.flatnonzero(self.feature == at), self._start.values[at]
        rows, moves, side = np.arange(len(own)), self.variables[own], self._side[own]
        if len(own) and side[0] == 0:
            by_step = {way.step: way.variable for way in ways[at]}
            same = [by_step[step] for step in self.value[own] - now]
            self._program.rows(len(own), (rows, moves, 1), (rows, same, -1), low=0, high=0)
        elif len(own):
            unit, far = self._splits.span[at] * reach, 1 + 2 * _ROOM
            change = [(rows, way.variable, side * way.step / unit) for way in ways[at]]
            beyond, short = (side * (one[own] - now) / unit for one in (self.value, self._short))
            made = rows, moves, -far - beyond
            self._program.rows(len(own), *change, made, low=-far - _ROOM, high=np.inf)
            self._program.rows(len(own), *change, (rows, moves, short - far), high=short + _ROOM)


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `keys` [k, n]: one place of each distinct column, in order, and each column's number."""
    order = np.lexsort(keys[::-1])
    is_new = np.ones(len(order), bool)
    is_new[1:] = (keys[:, order[1:]] != keys[:, order[:-1]]).any(0)
    number = np.empty_like(order)
    number[order] = is_new.cumsum() - 1
    return order[is_new], number
