"""The forms that a mined rule can have, and how many rows speak for and against one."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np


class Form(Enum):
    EXACTLY_ONE = auto()
    """`left -> exactly_one(right)`, or that alone without a `left`."""
    DEFINITION = auto()
    """`left <-> any of right`"""
    COVER = auto()
    """`left -> any of right`"""
    IMPLICATION = auto()
    """`any of left -> all of right`"""
    EXCLUSION = auto()
    """`any of left -> none of right`"""


@dataclass(frozen=True)
class MinedRule:
    form: Form
    left: tuple[int, ...]
    right: tuple[int, ...]

    def count(self, columns: np.ndarray) -> tuple[int, int]:
        """The support and the exceptions in `columns` [labels, N] of 1, 0 and −1 for unknown.

        The support is the rows to which the rule applies, and whose known labels bear it out.
        An exception breaks the rule whatever its unknown labels are.
        """
        left = columns[list(self.left)]
        applies = (left == 1).any(0) if self.left else np.ones(columns.shape[1], bool)
        right = columns[list(self.right)].compress(applies, axis=1)
        on, off = ((right == value).sum(0, dtype=np.int16) for value in (1, 0))
        if self.form is Form.IMPLICATION:
            broken, seen = off > 0, on > 0
        elif self.form is Form.EXCLUSION:
            broken, seen = on > 0, off > 0
        else:
            broken, seen = off == len(self.right), on > 0
        if self.form is Form.EXACTLY_ONE:
            broken |= on > 1
        exceptions = broken.sum()
        if self.form is Form.DEFINITION:
            exceptions += ((columns[list(self.right)] == 1).any(0) & (left[0] == 0)).sum()
        return int((seen & ~broken).sum()), int(exceptions)
