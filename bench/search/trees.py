"""What a model made of decision trees shows to an attack, in place of a gradient."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Trees:
    """The nodes of all the trees, on flattened inputs. They only steer: the judged view decides.

    Every node is one test, `x[feature] > threshold`, in float32. A set of categories or a missing
    value takes several such nodes, so that a node may have more than one parent.
    """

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

    def scores(self, x: Tensor) -> Tensor:
        """[B, labels]: the sum of the leaves that `x` [B, inputs] reaches."""
        *_, leaves = self.paths(x)
        return sum((self.value[part].sum(1) for part in leaves.split(64, 1)), x.new_zeros(1, 1))

    def paths(self, x: Tensor) -> Iterator[Tensor]:
        """The nodes [B, trees] that `x` [B, inputs] is at, from the roots down to the leaves."""
        node = self.roots.expand(len(x), -1)
        while True:
            yield node
            side = x.gather(1, self.feature.take(node)) > self.threshold.take(node)
            if torch.equal(below := self.children.take(2 * node + side), node):
                return
            node = below
