"""What a model made of decision trees shows to an attack, in place of a gradient."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Trees:
    """The nodes of all the trees, on flattened inputs. They only steer: the judged view decides."""

    roots: Tensor
    """[trees]"""
    feature: Tensor
    """[nodes]: the input that each tests."""
    threshold: Tensor
    """[nodes]: the highest value that goes to the first child."""
    children: Tensor
    """[nodes, 2]. A leaf is its own child twice."""
    value: Tensor
    """[nodes, labels]: what a leaf adds to the scores."""

    def paths(self, x: Tensor) -> Iterator[Tensor]:
        """The nodes [B, trees] that `x` [B, inputs] is at, from the roots down to the leaves."""
        node = self.roots.expand(len(x), -1)
        while True:
            yield node
            side = x.gather(1, self.feature.take(node)) > self.threshold.take(node)
            if torch.equal(below := self.children.take(2 * node + side), node):
                return
            node = below
