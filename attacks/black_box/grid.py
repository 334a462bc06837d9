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


def grid_search(
    problem: Problem,
    queries: int,
    memory: dict[str, Tensor] | None = None,
    loss: Loss | None = None,
) -> Tensor:
    """Each sample's best point, from at most `queries` queries, and fewer once it is evaded.

    It needs only decisions: where scores do not rank the points, all queries go to the grid.
    With the `memory` of an earlier run, each sample goes on where that one left the grid.
    """
    memory = {} if memory is None else memory
    loss = loss or (lambda output, rows: problem.labels.loss(output, problem.y[rows]))
    every = all_rows(problem.x)
    search = _Search(problem, loss, memory.get("asked", 0 * every))
    for_a_lane = 2 * len(search.axes) * _COMPASS_STEPS
    lanes = int(_SHARE_FOR_REFINING * queries) // for_a_lane
    points, values = search.scan(every, queries - lanes * for_a_lane)
    if lanes:
        top, places = values.topk(lanes + 1)
        flat = top[:, 0] == top[:, -1]
        search.scan(every[flat], lanes * for_a_lane)
        starts = points.take_along_dim(places[:, :lanes, None], 1)
        search.refine(every[~flat], starts[~flat], top[~flat, :lanes])
    memory["asked"] = search.asked
    return problem.target.evading(search.best)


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

    def __init__(self, problem: Problem, loss: Loss, asked: Tensor) -> None:
        self._problem, self._loss = problem, loss
        self.asked = asked.clone()
        """[B]: how many of the grid's points each sample has had."""
        self.best = problem.x.clone()
        self._highest = problem.x.new_full((len(problem.x),), -torch.inf)
        low, high = self._end(-1), self._end(1)
        moves = (high > low).any(0)
        self.axes = rows_where(moves) if moves.any() else all_rows(moves)
        self._middle, self._half = (high + low) / 2, (high - low) / 2

    def scan(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Each row's next points of the grid [rows, count, axes], and their losses or −inf."""
        grid = grid_points(len(self.axes), max(self.asked.tolist(), default=0) + count)
        places = self.asked[rows, None] + torch.arange(count, device=rows.device)
        points = grid.to(self.best)[places]
        values, done = self.best.new_full((len(rows), count), -torch.inf), 0
        while done < count and len(left := self._unbroken(rows)):
            # Most samples that fall do so at one of the first points.
            part = slice(done, done + min(1 + done // 4, _MOST_AT_ONCE))
            values[left, part], done = self._ask(rows[left], points[left, part]), part.stop
        self.asked[rows] += count
        return points, values

    def refine(self, rows: Tensor, points: Tensor, values: Tensor) -> None:
        """A compass search from each of the `points` [rows, lanes, axes]."""
        eye = torch.eye(len(self.axes)).to(points)
        half_spacing = self.asked[rows, None].to(values) ** (-1 / len(self.axes))
        directions, steps = torch.cat([eye, -eye]), half_spacing.expand_as(values)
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
