"""Passes in low precision that wait for their doubtful queries to be run again in float32.

To know which queries are doubtful is to wait for a GPU, so that is done for many passes at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_MOST_PASSES = 64
_MOST_VALUES = 2**25
"""Of the points that are held: 128 MB. Passes that fill it sooner take far longer than a wait."""


class _Entry(NamedTuple):
    points: Tensor
    doubtful: Tensor
    settle: Callable[[Tensor, Tensor], None]


class Backlog:
    """Every pass is settled, in order, so the ledger ends as if none had been put off."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def add(
        self, points: Tensor, doubtful: Tensor, settle: Callable[[Tensor, Tensor], None]
    ) -> None:
        """`settle` will get the points where the mask `doubtful` holds, and their positions."""
        if points.is_cpu:
            at = doubtful.nonzero().flatten()
            settle(points[at], at)
            return
        self._entries.append(_Entry(points.clone(), doubtful, settle))  # the attack may reuse them
        held = sum(entry.points.numel() for entry in self._entries)
        if len(self._entries) >= _MOST_PASSES or held >= _MOST_VALUES:
            self.settle()

    def settle(self) -> None:
        """Waits for the device once, unless nothing is held."""
        if not self._entries:
            return
        entries, self._entries = self._entries, []  # settling uses the ledger, which calls this
        counts = torch.stack([entry.doubtful.sum() for entry in entries]).tolist()
        for (points, doubtful, settle), count in zip(entries, counts, strict=True):
            at = doubtful.int().argsort(descending=True, stable=True)[:count]
            settle(points[at], at)
