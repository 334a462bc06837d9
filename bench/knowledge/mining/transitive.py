"""The pairs that do not follow by a chain of implications. This spares the solver most pairs."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from .mined_rule import Form, MinedRule
from .pairs import Pairs


def direct_pairs(pairs: Pairs, groups: Sequence[MinedRule]) -> list[MinedRule]:
    """A rule for each implication and exclusion that no chain through `groups` or others gives."""
    reaches = np.eye(len(pairs.size), dtype=bool)

    def imply(a: int, b: int) -> None:
        reaches[reaches[:, a]] |= reaches[b]

    for group in groups:
        if group.form is Form.DEFINITION:
            for child, parent in product(group.right, group.left):
                imply(child, parent)
            if len(group.right) == 1:
                imply(group.left[0], group.right[0])
    rules = []
    edges = np.argwhere(pairs.implies)
    # The nearest parent first: most of it lies in the child.
    for a, b in edges[np.argsort(-pairs.given.T[pairs.implies], kind="stable")].tolist():
        if not reaches[a, b]:
            imply(a, b)
            rules.append(MinedRule(Form.IMPLICATION, (a,), (b,)))

    apart = _apart_by_groups(reaches, groups)
    edges = np.argwhere(np.triu(pairs.excludes & ~apart))
    # The largest labels first, since their descendants inherit the exclusion.
    for a, b in edges[np.argsort(-pairs.size[edges].prod(1), kind="stable")].tolist():
        if not (apart[a, b] or apart[b, a]):
            apart[np.ix_(reaches[:, a], reaches[:, b])] = True
            rules.append(MinedRule(Form.EXCLUSION, (a,), (b,)))
    return rules


def _apart_by_groups(reaches: np.ndarray, groups: Sequence[MinedRule]) -> np.ndarray:
    """[labels, labels]: whether two labels lie in different members of an exactly-one group."""
    apart = np.zeros(reaches.shape, np.float32)
    for group in groups:
        if group.form is Form.EXACTLY_ONE:
            members = [one for one in group.right if reaches[one, list(group.left)].all()]
            apart[np.ix_(members, members)] += 1 - np.eye(len(members), dtype=np.float32)
    below = reaches.astype(np.float32)
    inherited = below @ apart @ below.T > 0
    for group in groups:  # small parents come first
        if group.left:
            parent = group.left[0]
            inherited[parent] |= inherited[list(group.right)].all(0)
            inherited[:, parent] = inherited[parent]
    return inherited
