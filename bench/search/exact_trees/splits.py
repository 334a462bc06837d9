"""The splits of a model's trees on features, and what it costs one sample to cross each."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...data.tabular.domain import TableDomain
from ...threat.ball import Ball
from ...threat.tabular.ball import TableBall
from ..trees import Trees


@dataclass(frozen=True)
class Start:
    """One sample. Each array is [features], in float64."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """The lowest and the highest value that the domain allows it."""


class Splits:
    """A *feature* is one of a table, whose categories are numbered, or else one input.

    Arrays are [nodes] unless stated. A chain of tests on one category is read as one split.
    """

    def __init__(self, trees: Trees, ball: Ball, like: Tensor) -> None:
        order = ball.plain.order if isinstance(ball, TableBall) else ball.order
        assert order is not None
        self.order, domain = order, ball.domain
        self.table = domain if isinstance(domain, TableDomain) else None
        self.roots, self.children = trees.roots.numpy(), trees.children.numpy().copy()
        self.is_leaf = self.children[:, 0] == np.arange(len(self.children))
        self.value, self.ties, self.error = trees.value.numpy(), trees.ties, trees.error
        self.content = (
            np.arange(len(self.value)) if trees.content is None else trees.content.numpy()
        )
        self.feature, self.threshold = trees.feature.numpy(), trees.threshold.numpy()
        self.members = np.zeros((0, 1), bool)
        """[sets, categories]: those that go to the second child."""
        self.member_set = np.full(len(self.value), -1)
        """A row of `members`, for a split on a category."""
        if self.table is not None:
            self._read_table(self.table)
        below, above = self.threshold, np.nextafter(self.threshold, np.float32(np.inf))
        if self.table is None:
            self.span, self.group = np.ones(like.numel()), _groups(ball, like)
            """[features]: the change that counts as 1, and which features L0 counts as one."""
            if domain.levels:
                below, above = self._levels_beside(ball, like)
        else:
            self.span, self.group = self.table.spans.numpy(), np.arange(len(self.table.features))
            is_whole, whole = self.table.is_whole.numpy()[self.feature], np.floor(below)
            below, above = (
                np.where(is_whole, whole, below),
                np.where(is_whole, np.ceil(above), above),
            )
        self.sides = np.stack([below, above], 1).astype(np.float64)
        """[nodes, 2]: the nearest values that exist on either side of a threshold."""

    def starts(self, ball: Ball, x: Tensor) -> list[Start]:
        """For the clean inputs `x`."""
        if self.table is None:
            ends = [torch.zeros_like(x) + end for end in ball.box(x)]
            values, low, high = (one.flatten(1).double() for one in (x, *ends))
        else:
            values = self.table.values(x)
            low, high = self.table.allowed(values)
        return [
            Start(*rows) for rows in zip(values.numpy(), low.numpy(), high.numpy(), strict=True)
        ]

    def own_side(self, nodes: np.ndarray, start: Start) -> np.ndarray:
        """The child, 0 or 1, that the sample goes to once it is within the bounds."""
        feature = self.feature[nodes]
        values = start.values[feature].clip(start.low[feature], start.high[feature])
        side, sets = values > self.threshold[nodes], self.member_set[nodes]
        side[sets >= 0] = self.members[sets[sets >= 0], values[sets >= 0].astype(int)]
        return side.astype(int)

    def crossing_cost(self, nodes: np.ndarray, side: np.ndarray, start: Start) -> np.ndarray:
        """Of leaving that side: what the change adds to `budget`. Infinite if it is impossible."""
        feature, is_category = self.feature[nodes], self.member_set[nodes] >= 0
        across, low, high = self.sides[nodes, 1 - side], start.low[feature], start.high[feature]
        share = np.where(is_category, 1, abs(across - start.values[feature]) / self.span[feature])
        possible = np.where(is_category, low < high, (low <= across) & (across <= high))
        return np.where(possible, share if self.order == math.inf else share**self.order, np.inf)

    def budget(self, radius: float) -> float:
        """What the costs may add up to or, in L∞, what each may be."""
        if self.order == 0:
            return math.floor(radius)
        return radius if self.order == math.inf else radius**self.order

    def _levels_beside(self, ball: Ball, like: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Each level is computed as the domain does. One beyond the bounds may be returned."""
        assert ball.domain.levels
        zeros, steps = torch.zeros_like(like, dtype=torch.float64), ball.domain.levels - 1
        low, high = ((zeros + end).flatten().numpy()[self.feature] for end in ball.box(zeros))

        def level(number: np.ndarray) -> np.ndarray:
            return (low + number * (high - low) / steps).astype(np.float32)

        number = ((self.threshold - low) / (high - low) * steps).round().clip(-1, steps + 1)
        number -= level(number) > self.threshold
        return level(number), level(number + 1)

    def _read_table(self, table: TableDomain) -> None:
        """Turns the tests of inputs into tests of features."""
        complete = table.given(torch.arange(len(table.owner))[None])[0].numpy()[self.feature]
        self.feature = table.owner.numpy()[complete]
        on_category = table.is_category.numpy()[self.feature] & ~self.is_leaf
        one_way = on_category & ~((self.threshold >= 0) & (self.threshold < 1))
        self.children[one_way] = self.children[one_way, (self.threshold[one_way] < 0) * 1, None]
        self.threshold = np.where(one_way, np.float32(np.inf), self.threshold)
        at = np.flatnonzero(on_category & ~one_way)
        position = table.position.numpy()[complete]
        self.members = np.eye(int(table.position.max()) + 1, dtype=bool)
        self.member_set[at] = position[at]
        # Each round joins a split to the next of its chain, with all that that has been joined to.
        while len(at):
            following = self.children[at, 0]
            joins = (self.member_set[following] >= 0) & (
                self.feature[following] == self.feature[at]
            )
            joins &= self.children[following, 1] == self.children[at, 1]
            at, following = at[joins], following[joins]
            count = len(self.members)
            pairs, which = np.unique(
                self.member_set[at] * count + self.member_set[following], return_inverse=True
            )
            joined = self.members[pairs // count] | self.members[pairs % count]
            self.members, self.member_set[at] = (
                np.concatenate([self.members, joined]),
                count + which,
            )
            self.children[at, 0] = self.children[following, 0]


def _groups(ball: Ball, like: Tensor) -> np.ndarray:
    """[inputs]: its pixel in L0, where the channels of one count as one, and else itself."""
    inputs = torch.arange(like.numel()).view_as(like)
    if ball.counts:
        image = ball.domain.as_image(inputs)
        inputs = ball.domain.from_image(image[:, :1].expand_as(image), like)
    return inputs.flatten().numpy()
