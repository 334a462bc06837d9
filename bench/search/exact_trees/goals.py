"""The ways in which an answer can be wrong, and the cheap bound on each: every tree's best leaf."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ...threat.criterion import Criterion
from .leaves import NO_SPLIT, Leaves


@dataclass(frozen=True)
class Goal:
    """A wrong answer. The model can give it only where each of its leads is at least `-doubt`."""

    leads: np.ndarray
    """[k, labels]: the weights of the scores."""
    doubt: float
    minds_other_labels: bool = False
    """Whether it tells apart the leaves that add nothing to its scores."""

    def gains(self, leaves: Leaves) -> np.ndarray:
        """[paths, k]: what each leaf adds to the leads."""
        return leaves.value @ self.leads.T

    def spare(self, leaves: Leaves) -> np.ndarray:
        """[k]: by how much each tree's best leaf is enough. The goal is out of reach below 0."""
        return np.maximum.reduceat(self.gains(leaves), leaves.firsts).sum(0) + self.doubt

    def contents(self, value: np.ndarray, content: np.ndarray) -> np.ndarray:
        """For leaves: the same number where the goal cannot tell two of one tree apart."""
        if self.minds_other_labels:
            return content
        return np.where(value[:, self.leads.any(0)].any(1), content, -1)

    def narrowed(self, leaves: Leaves) -> Leaves | None:
        """The leaves that can be part of it, or None if it is out of reach.

        A tree that gives the same wherever the sample goes becomes one leaf without splits.
        """
        gains, contents = self.gains(leaves), self.contents(leaves.value, leaves.content)
        is_constant = leaves.of_tree(np.maximum, contents) == leaves.of_tree(np.minimum, contents)
        is_first = np.diff(leaves.tree, prepend=-1) != 0
        useful = (leaves.of_tree(np.maximum, gains) - gains <= self.spare(leaves)).all(1)
        kept = useful & (is_first | ~is_constant)
        part = leaves[kept]
        if len(part.firsts) < len(leaves.firsts):
            return None
        part.splits[is_constant[kept]], part.crosses[is_constant[kept]] = NO_SPLIT, False
        return part


def goals_of(labels: Criterion, y: Tensor, rounding: np.ndarray, error: float) -> list[Goal]:
    """For one sample's labels `y`. The scores are known to `rounding` [labels], and `error`."""
    main, truth = np.eye(len(y))[list(labels.main)], labels.of_main(y[None])[0].numpy()
    if labels.target is not None and labels.exclusive:
        leads = [main[labels.target] - np.delete(main, labels.target, 0)]
    elif labels.target is not None:
        leads = [main[labels.target, None]]
    elif labels.exclusive:
        leads = list((np.delete(main, truth.argmax(), 0) - main[truth.argmax()])[:, None])
    else:
        leads = list((main * (1 - 2 * truth[:, None]))[truth >= 0, None])
    return [Goal(its, float((abs(its) @ rounding).max()) + error) for its in leads]
