"""The splits of a model's trees in the ball's units, with the nearest input on either side."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from bench import Problem, TableBall

from ..batches import all_rows, noise

_ROUNDING = 3e-7
"""Of an input's largest value. A step this far past a threshold holds in float32 and in float64."""
_DRAWS_FOR_A_WALK = 32


class Thresholds:
    """Its points are flat, [N, inputs]."""

    def __init__(self, problem: Problem) -> None:
        assert problem.target.trees is not None
        self._ball, like = problem.ball, problem.x[:1]
        self._labels = problem.labels
        self._table = self._ball.domain if isinstance(self._ball, TableBall) else None
        trees = problem.target.trees.to(like.device)
        self._scale = self._ball.inputs(torch.ones_like(like), like).flatten()
        scale = self._scale[trees.feature]
        threshold = trees.threshold / scale
        # The number just under 0 would round up to 0, which is on its other side.
        threshold = threshold.where((threshold != 0) | (trees.threshold >= 0), trees.threshold)
        self.trees = replace(trees, threshold=threshold)
        sides = self._either_side(trees.feature.cpu(), trees.threshold.cpu(), like.cpu())
        self._sides = sides.to(like.device) / scale[:, None]
        self._is_split = trees.children[:, 0] != all_rows(trees.children)
        self._unit = torch.ones_like(self._scale)
        """The length of a step of 1 in each input that a tree tests."""
        for tested in trees.feature.unique().split(256):
            steps = one_hot(tested, like.numel()).to(like).view(-1, *like.shape[1:])
            self._unit[tested] = self._ball.length(steps)

    def moving(self, labels: Tensor) -> Tensor:
        """[N, trees]: those that can change one of the `labels` [N, main], or else all.

        A boosted tree speaks for one class, so most have no say between two.
        """
        moves = labels.float() @ self._changes.T > 0
        return moves | ~moves.any(1, keepdim=True)

    @cached_property
    def _changes(self) -> Tensor:
        """[trees, main]: 1 where the leaves of a tree differ."""
        trees, nodes = self.trees, self.trees.roots
        owner = torch.full_like(trees.feature, -1).index_put((nodes,), all_rows(nodes))
        while len(nodes := nodes[self._is_split[nodes]]):
            owner[trees.children[nodes]] = owner[nodes, None]
            nodes = trees.children[nodes].unique()
        leaves = ~self._is_split & (owner >= 0)
        values = trees.value[leaves]
        places, blank = owner[leaves, None].expand_as(values), trees.value[trees.roots]
        low, high = (
            blank.scatter_reduce(0, places, values, end, include_self=False)
            for end in ("amin", "amax")
        )
        return self._labels.of_main(high > low).float()

    def within(self, origin: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
        """How low and how high each input can go on its own."""
        low, high = ((torch.zeros_like(origin) + end).flatten(1) for end in self._ball.box(origin))
        if self._ball.counts:
            return low, high
        step, origin = radius[:, None] / self._unit, origin.flatten(1)
        return low.maximum(origin - step), high.minimum(origin + step)

    def walk(
        self, x: Tensor, tree: Tensor, low: Tensor, high: Tensor, rows: Tensor, draw: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Down one tree each, turning off at random where the limits `low[rows]`… allow it.

        Returns `x` moved into the leaves, and those.
        """
        trees, node = self.trees, self.trees.roots[tree]
        draws = noise(draw, x.new_empty(1, _DRAWS_FOR_A_WALK).expand(len(x), -1))
        turns = (draws[:, 1:] < 0.1 + 0.5 * draws[:, :1]).T[..., None]
        # This loop is most of the search's time, so it keeps to the cheapest kinds of indexing.
        node, starts = node[:, None], rows[:, None] * x.shape[1]
        for depth in range(len(trees.feature)):
            if not (at_split := self._is_split.take(node)).any():
                break
            feature, left = trees.feature.take(node), node + node
            value, place = x.gather(1, feature), starts + feature
            side = value > trees.threshold.take(node)
            across = self._sides.take(left + ~side)
            turn = turns[depth % len(turns)] & at_split
            turn &= (across >= low.take(place)) & (across <= high.take(place))
            x.scatter_(1, feature, across.where(turn, value))
            node = trees.children.take(left + (side ^ turn))
        return x, node[:, 0]

    def tightened(self, x: Tensor, origin: Tensor) -> Tensor:
        """The point nearest to `origin` that reaches the same leaves as `x`."""
        trees, low, high = self.trees, x.minimum(origin), x.maximum(origin)
        for node in trees.paths(x):
            feature, threshold = trees.feature.take(node), trees.threshold.take(node)
            side = x.gather(1, feature) > threshold
            crossed = side != (origin.gather(1, feature) > threshold)
            edge = self._sides.take(2 * node + side)
            low.scatter_reduce_(1, feature, edge.where(crossed & side, -torch.inf), "amax")
            high.scatter_reduce_(1, feature, edge.where(crossed & ~side, torch.inf), "amin")
        tight = torch.where(x > origin, low.minimum(x), high.maximum(x))
        if self._table is None:
            return tight
        return x.where(self._is_category & (self.by_feature((tight - origin).abs()) > 0), tight)

    def existing(
        self, x: Tensor, before: Tensor | None = None, draw: Tensor | None = None
    ) -> Tensor:
        """On a table, whole numbers and one of each category: one just left gives way to any."""
        if self._table is None:
            return x
        if before is not None and draw is not None:
            x = x + self._is_category * ((x - before) / 2 + noise(draw, x) / 4)
        return self._ball.domain.nearest(x * self._scale) / self._scale

    def by_feature(self, values: Tensor) -> Tensor:
        """The inputs of one category all get the largest of their values."""
        return values if self._table is None else self._table.largest(values)[:, self._table.owner]

    @property
    def _is_category(self) -> Tensor:
        assert self._table is not None
        return self._table.is_category[self._table.owner].to(self._scale.device)

    def _either_side(self, feature: Tensor, threshold: Tensor, like: Tensor) -> Tensor:
        """[nodes, 2]: the nearest inputs that exist below and above each threshold."""
        domain, zeros = self._ball.domain, torch.zeros_like(like, dtype=torch.float64)
        ends = domain.limits(torch.zeros_like(like))  # not a sample's, which may lack values
        low, high = ((zeros + end).flatten()[feature] for end in ends)
        step = (high - low) / (domain.levels - 1) if domain.levels else torch.zeros_like(low)
        if self._table is not None:
            step = self._table.is_whole[self._table.owner].to(low)[feature]
        room = _ROUNDING * torch.maximum(-low, high)
        level = low + ((threshold - low) / step).round() * step
        level = level - step * (level.float() > threshold)
        below, above = (threshold - room).maximum(low.minimum(threshold)), threshold + room
        # A step must not pass a second threshold. Two may hold one number between them, such as
        # a 0 that stands for a missing value.
        previous, following = _neighbours(feature, threshold)
        below, above = below.where(below.float() > previous, threshold), above.minimum(following)
        below, above = below.where(step == 0, level), above.where(step == 0, level + step)
        return torch.stack([below, above], 1).float()


def _neighbours(feature: Tensor, threshold: Tensor) -> tuple[Tensor, Tensor]:
    """For each node, the next lower and the next higher threshold on its input."""
    pairs = np.stack([feature.numpy(), threshold.double().numpy()], 1)
    distinct, which = np.unique(pairs, axis=0, return_inverse=True)
    has_next = distinct[:-1, 0] == distinct[1:, 0]
    previous = np.append(-np.inf, np.where(has_next, distinct[:-1, 1], -np.inf))
    following = np.append(np.where(has_next, distinct[1:, 1], np.inf), np.inf)
    return torch.from_numpy(previous[which.ravel()]), torch.from_numpy(following[which.ravel()])
