"""Grid search (Engstrom et al. 2019) for a ball of few dimensions, such as rotations and shifts.

The loss is far from concave there, so gradients stop at its first bump. A grid that gets finer
covers the ball, and a compass search (Kolda et al. 2003) then refines its best points.
"""

from functools import lru_cache

import torch
from torch import Tensor

from bench import FiniteBall, Problem, TableBall

from ..batches import all_rows, choose, rows_where
from ..losses import Loss

_MOST_DIMENSIONS = 4
"""With more, a thousand points are under five along each axis."""
_SHARE_FOR_REFINING = 1 / 4
_COMPASS_STEPS = 6
"""Enough for two or three moves, and for a step an eighth of the grid's."""
_MOST_AT_ONCE = 32
"""Points for each sample in one call. An evaded sample wastes fewer than these."""


def has_few_dimensions(problem: Problem) -> bool:
    """Whether the ball's points are a few continuous parameters of a change."""
    ball = problem.ball
    if ball.moves_inputs or ball.counts or isinstance(ball, TableBall | FiniteBall):
        return False
    return problem.x[0].numel() <= _MOST_DIMENSIONS


def grid_search(problem: Problem, queries: int, loss: Loss | None = None, first: int = 0) -> Tensor:
    """Each sample's best point, from at most `queries` queries, and fewer once it is evaded.

    It needs only decisions: where scores do not rank the points, all queries go to the grid. It
    starts at the grid's point number `first`. The next unused one is `first + grid_share(queries)`.
    """
    loss = loss or (lambda output, rows: problem.labels.loss(output, problem.y[rows]))
    search, on_grid = _Search(problem, loss), grid_share(queries)
    lanes = (queries - on_grid) // (2 * len(search.axes) * _COMPASS_STEPS)
    if lanes == 0:
        on_grid = queries
    every = all_rows(problem.x)
    values = search.scan(every, first, on_grid)
    if lanes:
        top = values.topk(lanes + 1)
        flat = top.values[:, 0] == top.values[:, -1]
        search.scan(every[flat], first + on_grid, queries - on_grid)
        starts = grid_points(len(search.axes), first + on_grid)[first:].to(values)[top.indices]
        spacing = 2 / (first + on_grid) ** (1 / len(search.axes))
        search.refine(every[~flat], starts[~flat, :lanes], top.values[~flat, :lanes], spacing / 2)
    return problem.target.evading(search.best)


def grid_share(queries: int) -> int:
    """How many of so many queries go to the grid in any case."""
    return queries - int(_SHARE_FOR_REFINING * queries)


def grid_points(dimensions: int, count: int) -> Tensor:
    """[count, dimensions] in [−1, 1]: the corners, then the grids of 3, 5, 9, … points a side.

    Each grid holds the last, and its new points come spread out, those on the surface first. So
    any number of first points covers the cube.
    """
    levels, side = [_new_points(dimensions, 2)], 2
    while sum(map(len, levels)) < count:
        side = 2 * side - 1
        levels.append(_new_points(dimensions, side))
    return torch.cat(levels)[:count]


@lru_cache(maxsize=32)
def _new_points(dimensions: int, side: int) -> Tensor:
    with torch.device("cpu"):
        steps = torch.cartesian_prod(*[torch.arange(side)] * dimensions).view(-1, dimensions)
        if side > 2:
            steps = steps[(steps % 2 == 1).any(1)]
        steps = steps[torch.randperm(len(steps), generator=torch.Generator().manual_seed(0))]
    points = 2 * steps / (side - 1) - 1
    # Most evasions need the largest change along some axis.
    return points[(points.abs() == 1).sum(1).argsort(descending=True, stable=True)]


class _Search:
    """It works in the cube [−1, 1] along the axes that move, stretched over each sample's ball."""

    def __init__(self, problem: Problem, loss: Loss) -> None:
        self._problem, self._loss = problem, loss
        self.best = problem.x.clone()
        self._highest = problem.x.new_full((len(problem.x),), -torch.inf)
        low, high = self._end(-1), self._end(1)
        self.axes = rows_where((high > low).any(0) | ~(high > low).any())
        self._middle, self._half = (high + low) / 2, (high - low) / 2

    def scan(self, rows: Tensor, first: int, count: int) -> Tensor:
        """[rows, count]: the losses at those points of the grid, or −inf once evaded."""
        points = grid_points(len(self.axes), first + count)[first:].to(self.best)
        values, done = self.best.new_full((len(rows), count), -torch.inf), 0
        while done < count and len(left := self._unbroken(rows)):
            # Most samples that fall do so at one of the first points.
            part = points[done : done + min(1 + (first + done) // 4, _MOST_AT_ONCE)]
            values[left, done : done + len(part)] = self._ask(
                rows[left], part.expand(len(left), -1, -1)
            )
            done += len(part)
        return values

    def refine(self, rows: Tensor, points: Tensor, values: Tensor, step: float) -> None:
        """A compass search from each of the `points` [rows, lanes, axes]."""
        eye = torch.eye(len(self.axes)).to(points)
        directions, steps = torch.cat([eye, -eye]), torch.full_like(values, step)
        for _ in range(_COMPASS_STEPS):
            if len(left := self._unbroken(rows)) == 0:
                return
            rows, points, values, steps = rows[left], points[left], values[left], steps[left]
            near = (points[:, :, None] + steps[:, :, None, None] * directions).clamp(-1, 1)
            found, at = self._ask(rows, near.flatten(1, 2)).view(near.shape[:3]).max(2)
            better = found > values
            moved = near.take_along_dim(at[:, :, None, None], 2)[:, :, 0]
            points, values = moved.where(better[:, :, None], points), values.maximum(found)
            steps = steps.where(better, steps / 2)

    def _ask(self, rows: Tensor, in_cube: Tensor) -> Tensor:
        """[rows, k]: the losses at `in_cube` [rows, k, axes]."""
        problem, at = self._problem, rows.repeat_interleave(in_cube.shape[1])
        x = self._middle[at]
        x[:, self.axes] += in_cube.flatten(0, 1) * self._half[at][:, self.axes]
        x = problem.ball.subset(at).project(x.view(-1, *problem.x.shape[1:]), problem.x[at])
        values = self._loss(problem.target(x, at), at).nan_to_num(-torch.inf).view(len(rows), -1)
        highest, place = values.max(1)
        found = x.unflatten(0, values.shape)[all_rows(rows), place]
        self.best[rows] = choose(highest > self._highest[rows], found, self.best[rows])
        self._highest[rows] = self._highest[rows].maximum(highest)
        return values

    def _unbroken(self, rows: Tensor) -> Tensor:
        """Their places in `rows`."""
        return rows_where(~self._problem.target.evaded[rows])

    def _end(self, side: int) -> Tensor:
        """[B, values]: how far the ball reaches along each axis, to that side."""
        x, ball = self._problem.x, self._problem.ball
        axes = torch.eye(x[0].numel()).to(x).view(-1, *x.shape[1:])
        ends = [ball.furthest(side * axis.expand_as(x), x).flatten(1) for axis in axes]
        return torch.stack([end[:, at] for at, end in enumerate(ends)], 1)
