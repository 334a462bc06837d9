"""The program for one sample and one wrong answer: is there a leaf in each tree that gives it?

It has a variable for each reachable leaf, which the moves open and close (Kantchelian et al. 2016,
Mišić 2020). It allows a little more than the ball and the model do. So "infeasible" is a proof,
while a solution is only a candidate.
"""

from dataclasses import dataclass

import numpy as np

from ...threat.mixed_integer import Program, Solution
from .goals import Goal
from .leaves import NO_SPLIT, Leaves
from .moves import Moves
from .splits import Splits, Start

_ROOM = 1e-4
"""Of the most that a leaf loses: 100 times HiGHS's tolerance, which thus cuts off no evasion."""
_ANY_SOLUTION = 1e9
"""As a gap."""
_OPTIONS = {
    "presolve": False,  # the program is reduced already, and a proof then rests on less
    # These cost more here than they save. An older HiGHS passes over those that it lacks.
    "mip_detect_symmetry": False,
    "mip_pscost_minreliable": 0,
    "mip_pool_soft_limit": 1,
    **{
        f"mip_heuristic_run_{name}": False
        for name in ("feasibility_jump", "rins", "root_reduced_cost")
    },
}


@dataclass(frozen=True)
class Candidate:
    leaves: Leaves
    """One of each tree."""
    moves: np.ndarray
    values: np.ndarray
    """[features]: the nearest that reach those leaves, relations aside."""
    low: np.ndarray
    high: np.ndarray
    """[features]: between which a related feature may be, without leaving them."""


class LeafProgram:
    def __init__(
        self, splits: Splits, start: Start, leaves: Leaves, goal: Goal, radius: float
    ) -> None:
        self._splits, self._start, self._leaves, self._goal = splits, start, leaves, goal
        self._program = program = Program()
        gains = goal.gains(leaves)
        losses = leaves.of_tree(np.maximum, gains) - gains
        scale = losses.max() or 1.0
        self._chosen = chosen = program.variables(len(gains), cost=losses.mean(1) / scale)
        program.rows(len(leaves.firsts), (leaves.tree, chosen, 1), low=1, high=1)
        for its, spare in zip(losses.T, goal.spare(leaves), strict=True):
            program.rows(1, (0, chosen, its / scale), high=spare / scale + _ROOM)

        path, depth = np.nonzero(leaves.splits != NO_SPLIT)
        nodes, which = np.unique(leaves.splits[path, depth], return_inverse=True)
        self._moves = moves = Moves(program, splits, start, nodes)
        self._tests = np.full_like(leaves.splits, NO_SPLIT)
        self._tests[path, depth] = moves.test[which]
        self._open_by_moves(path, moves.test[which], leaves.crosses[path, depth])
        moves.keep_within(radius)

    def solve(self, nodes: int, best: bool) -> Solution:
        """With `best`, for the highest lead. Otherwise any solution will do."""
        return self._program.solve(nodes, 0 if best else _ANY_SOLUTION, **_OPTIONS)

    def candidate(self, solution: np.ndarray) -> Candidate:
        taken, start = solution[self._chosen], self._start
        rows = np.flatnonzero(taken == self._leaves.of_tree(np.maximum, taken))
        rows = rows[self._leaves[rows].firsts]
        leaves = self._leaves[rows]
        moves = self._moves.made(self._tests[rows][leaves.crosses], solution)
        values = start.values.clip(start.low, start.high)
        values[self._moves.feature[moves]] = self._moves.value[moves]
        low, high = self._box(leaves)
        for feature, value in self._moves.related_categories(solution).items():
            low[feature] = high[feature] = value
        return Candidate(leaves, moves, values, low, high)

    def correct_squares(self, solution: np.ndarray) -> bool:
        """Whether the solution fell short of a true cost in L2, which is now ruled out."""
        return self._moves.correct_squares(solution)

    def bar_moves(self, candidate: Candidate) -> None:
        """Rules out making them all, for moves that are too far together."""
        moves = self._moves.variables[candidate.moves]
        self._program.rows(1, (0, moves, 1), high=len(moves) - 1)

    def bar_leaves(self, candidate: Candidate) -> None:
        """Rules out its leaves together."""
        self._bar(self._leaves.node == candidate.leaves.node[self._leaves.tree])

    def bar_tie(self, candidate: Candidate) -> bool:
        """Rules out all leaves on which the model must decide as it did on the candidate's.

        Says whether that leaves no other tie.
        """
        goal, every, own = self._goal, self._leaves, candidate.leaves
        contents, its = (goal.contents(one.value, one.content) for one in (every, own))
        gains = goal.gains(every)[:, 0]
        steps = abs(gains[(contents < -1) & (gains != 0)])
        if len(goal.leads) > 1 or (its >= 0).any() or not len(steps):
            self._bar(contents == its[every.tree])
            return False
        # Votes alone lose the tie however they come about, so they need one more.
        step, best = steps.min(), every.of_tree(np.maximum, gains)
        allowed = (best[every.firsts].sum() - goal.gains(own).sum()) / step - 0.5
        excused = 1 + 2 * goal.doubt / step  # for any other leaf, which leaves only the goal itself
        weights = (best - gains) / step - excused * (contents >= 0)
        self._program.rows(1, (0, self._chosen, weights), high=allowed)
        return bool((contents < 0).all())

    def _bar(self, leaves: np.ndarray) -> None:
        """Not every tree may end in one of those [paths]."""
        self._program.rows(1, (0, self._chosen[leaves], 1), high=len(self._leaves.firsts) - 1)

    def _open_by_moves(self, path: np.ndarray, test: np.ndarray, crosses: np.ndarray) -> None:
        """Of a tree's leaves behind one side of a test, at most one is reached, and only there."""
        crossing, tree = self._moves.crossing.tocsr(), self._leaves.tree
        sides = max(2 * crossing.shape[0], 1)
        key = tree[path] * sides + 2 * test + crosses
        key, path = np.divmod(np.unique(key * len(tree) + path), len(tree))  # a path may repeat it
        keys, row = np.unique(key, return_inverse=True)
        test, crosses = np.divmod(keys % sides, 2)
        moves = crossing[test].tocoo()
        opening = moves.row, self._moves.variables[moves.col], 1 - 2 * crosses[moves.row]
        self._program.rows(len(keys), (row, self._chosen[path], 1), opening, high=1 - crosses)

    def _box(self, leaves: Leaves) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest numbers that reach those leaves."""
        splits, start, on_the_way = self._splits, self._start, leaves.splits != NO_SPLIT
        nodes = leaves.splits[on_the_way]
        side = splits.own_side(nodes, start) ^ leaves.crosses[on_the_way]
        feature, edge = splits.feature[nodes], splits.sides[nodes, side]
        low, high, is_number = start.low.copy(), start.high.copy(), splits.member_set[nodes] < 0
        np.maximum.at(low, feature[is_number & (side == 1)], edge[is_number & (side == 1)])
        np.minimum.at(high, feature[is_number & (side == 0)], edge[is_number & (side == 0)])
        return low, high
