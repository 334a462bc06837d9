"""A local search over the leaves of trees, which have no gradient to follow.

A candidate steps just across the thresholds that lead to a few better leaves, and takes back other
changes until it fits the ball. The best one is kept, less every change that no tree needs. This is
the neighbourhood of Zhang et al. 2020, drawn at random so that it serves any norm and any size.
"""

import math

import torch
from torch import Tensor

from bench import Problem, TableBall

from ..batches import all_rows, noise, radii, rows_where
from .tree_thresholds import Thresholds

_LEAVES_ENTERED = (0, 1, 1, 1, 1, 1, 2, 2, 2, 3, 4, 8)
"""By each candidate of a step. The first is the point itself."""
_WALKS = 8
_STEPS = 24
_CLASSES_BY_RANK = (0, 1, 0, 2)
_PATIENCE = (_STEPS, 8, 3)
"""Steps without a gain, by run. A large forest needs long runs, and a small one many."""
_RANDOM_STEPS = 2
_HALVINGS = 6
_MOST_VALUES = 2**23


def has_trees(problem: Problem) -> bool:
    ball = problem.ball
    return problem.target.trees is not None and (ball.moves_inputs or isinstance(ball, TableBall))


def search_trees(problem: Problem, queries: int, nearest: bool = False) -> Tensor:
    """Each sample's best point. With `nearest`, an evaded one goes on within a smaller radius."""
    size = max(1, _MOST_VALUES // (len(_LEAVES_ENTERED) * problem.x[0].numel()))
    parts = all_rows(problem.x).split(size)
    found = [_Search(problem.subset(rows), nearest).run(queries) for rows in parts]
    return torch.cat(found).view_as(problem.x)


class _Search:
    """Its points are flat, [N, inputs], and `rows` [N] says whose they are."""

    def __init__(self, problem: Problem, nearest: bool) -> None:
        self.problem, self.nearest, self.origin = problem, nearest, problem.x.flatten(1)
        self.forest = Thresholds(problem)
        self.stride = torch.full_like(self.origin[:, 0], 0.3)
        """By what share the next evasion is to be nearer than the last."""

    def run(self, queries: int) -> Tensor:
        """One run at each likely class, and the other runs at those that came nearest."""
        problem, target = self.problem, self.problem.target
        errors = problem.labels.errors(target(problem.x).scores, problem.y)
        count = min(int(errors.isfinite().sum(1).max()), problem.budget.targets)
        likely = errors.argsort(dim=1, descending=True, stable=True)[:, :count]
        reached, best = errors.gather(1, likely), self.origin[:, None].repeat(1, count, 1)
        runs = math.ceil(queries / (_STEPS * len(_LEAVES_ENTERED)))
        for run in range(count + runs - count // 2):
            rank = min(_CLASSES_BY_RANK[run % len(_CLASSES_BY_RANK)], count - 1)
            ranked = reached.argsort(dim=1, descending=True, stable=True)
            slot = torch.full_like(ranked[:, 0], run) if run < count else ranked[:, rank]
            if not self._radius().any():
                break
            at, before = (all_rows(slot), slot), target.nearest
            afresh = run < count or run % 3 > 0
            x, value = self._hill_climb(
                self.origin if afresh else best[at],
                likely[at],
                _STEPS // 2 if run < count else _STEPS,
                by_ratio=afresh and run % 2 == 0,
                patience=_PATIENCE[run % 3],
            )
            better = (value >= reached[at]) | (nearer := target.nearest < before) | self.nearest
            reached[at] = value.where(better, reached[at])
            best[at] = x.where(better[:, None], best[at])
            self.stride = (self.stride * torch.where(nearer, 1.0, 0.3)).clamp_min(2e-4)
        return best[all_rows(best), reached.argmax(1)]

    def _hill_climb(
        self, x: Tensor, classes: Tensor, steps: int, by_ratio: bool, patience: int
    ) -> tuple[Tensor, Tensor]:
        """Returns its best point and value. With `by_ratio`, it first goes by gain over length.

        A sample that is stuck takes a few steps at random, half the time from its clean input.
        """
        problem, count = self.problem, len(_LEAVES_ENTERED)
        x, best, top = x.clone(), x.clone(), torch.full_like(self.stride, -torch.inf)
        clean, stuck = self._values(self.origin, all_rows(x), classes), torch.zeros_like(top)
        for step in range(steps):
            radius = self._radius()
            if len(live := rows_where(radius > 0)) == 0:
                break
            rows = live.repeat_interleave(count)
            draws = problem.random.subset(live).uniform(count, 4 + _WALKS)
            tried = self._candidates(
                x[live], live, classes[rows], radius[live], draws[..., 1:].flatten(0, 1)
            )
            length, values = self._length(tried, rows), self._values(tried, rows, classes[rows])
            merit = values - clean[rows]
            if by_ratio and step < steps / 2:
                merit = merit / length.clamp_min(1e-12)
            merit = merit.view(-1, count).where(stuck[live, None] >= 0, draws[..., 0])
            merit[(length > self._reach(radius[rows])).view(-1, count)] = -torch.inf
            # Of equals the last is taken, so that it wanders over a plateau.
            chosen = count * (all_rows(live) + 1) - 1 - merit.flip(1).argmax(1)
            x[live], value = self.forest.tightened(tried[chosen], self.origin[live]), values[chosen]
            if self.nearest and len(past := live[value >= 0]):
                self._values(x[past], past, classes[past])
            better = (value > top[live]) | (top[live] >= 0)
            best[live[better]], top[live[better]] = x[live[better]], value[better]
            rose = (value > values[::count]) & (stuck[live] >= 0)
            stuck[live] = (stuck[live] + 1) * ~rose
            lost = live[(stuck[live] >= patience) & (draws[:, 0, 0] < 0.5)]
            x[lost], stuck[stuck >= patience] = self.origin[lost], -_RANDOM_STEPS
        return best, top

    def _radius(self) -> Tensor:
        """[B]: 0 where nothing is left to do."""
        ball, target = self.problem.ball, self.problem.target
        if not self.nearest:
            return radii(ball, self.origin) * ~target.evaded
        radius = radii(ball, self.origin).minimum(target.nearest * (1 - self.stride))
        return radius.floor() if ball.counts else radius

    def _candidates(
        self, x: Tensor, live: Tensor, classes: Tensor, radius: Tensor, draws: Tensor
    ) -> Tensor:
        problem, forest, count = self.problem, self.forest, len(_LEAVES_ENTERED)
        low, high = forest.within(problem.x[live], self._reach(radius))
        x = forest.existing(x.clamp(low, high))
        *_, leaves = forest.trees.paths(x)
        owner = all_rows(x).repeat_interleave(count)
        rows, start = live[owner], x[owner]
        moved, left = start.clone(), live.new_tensor(_LEAVES_ENTERED).repeat(len(x))
        useful = forest.moving(self._at_stake(live, classes[::count])).cumsum(1)

        def error(leaf: Tensor, at: Tensor) -> Tensor:
            errors = problem.labels.errors(forest.trees.value[leaf], problem.y[rows[at]])
            return errors.gather(1, classes[at, None])[:, 0]

        for walk in range(_WALKS):
            at = rows_where(left > 0)
            counts = useful[owner[at]]
            drawn = (draws[at, walk, None] * counts[:, -1:]).long().minimum(counts[:, -1:] - 1)
            tree = torch.searchsorted(counts, drawn, right=True)[:, 0]
            walked, leaf = forest.walk(moved[at], tree, low, high, owner[at], draws[at, walk])
            gains = error(leaf, at) > error(leaves[owner[at], tree], at)
            # The last walk may go anywhere: a loss in one tree can be a gain in the others.
            gains |= (walk == _WALKS - 1) & (moved[at] == start[at]).all(1)
            moved[at[gains]] = walked[gains]
            left[at[gains]] -= 1
        moved = forest.existing(moved, start, draws[:, -1])
        return self._fitted(moved, moved != start, rows, radius[owner], draws[:, -3:-1])

    def _at_stake(self, rows: Tensor, classes: Tensor) -> Tensor:
        """[N, main]: the labels on whose scores the error towards each of the `classes` depends."""
        labels = self.problem.labels
        is_true = labels.of_main(self.problem.y[rows]) == 1
        if not labels.exclusive:
            is_true = torch.zeros_like(is_true)
        elif labels.target is not None:  # which must beat every other class
            return torch.ones_like(is_true)
        return is_true.scatter(1, classes[:, None], True)

    def _fitted(
        self, x: Tensor, new: Tensor, rows: Tensor, radius: Tensor, draws: Tensor
    ) -> Tensor:
        """Takes back changes, in whole or in part and the `new` ones last, until `x` fits."""
        if len(over := rows_where(self._length(x, rows) > self._reach(radius))) == 0:
            return x
        far, origin, reach = x[over], self.origin[rows[over]], self._reach(radius[over])
        turn = self.forest.by_feature(noise(draws[over, 0], far) + new[over]) / 2
        kept = (2 * draws[over, 1:] - 1).clamp_min(0) * (not self.problem.ball.counts)
        near, cut = origin.lerp(far, kept), torch.ones_like(kept)
        for halving in range(1, 1 + _HALVINGS):
            lower = cut - 0.5**halving
            fits = self._length(near.where(turn < lower, far), rows[over]) <= reach
            cut = lower.where(fits[:, None], cut)
        return x.index_put((over,), self.forest.existing(near.where(turn < cut, far)))

    def _values(self, x: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
        problem = self.problem
        scores, margin = problem.target(x.view(-1, *problem.x.shape[1:]), rows)
        error = problem.labels.errors(scores, problem.y[rows]).gather(1, classes[:, None])[:, 0]
        return error if margin is None else error.minimum(-margin)

    def _length(self, x: Tensor, rows: Tensor) -> Tensor:
        return self.problem.ball.length((x - self.origin[rows]).view(-1, *self.problem.x.shape[1:]))

    def _reach(self, radius: Tensor) -> Tensor:
        return self.problem.ball.within(radius).reach
