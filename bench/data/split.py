"""Labelled samples whose inputs are read a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from ..cache.data_hash import digest
from ..errors import BenchError


@runtime_checkable
class Source(Protocol):
    """Inputs that need not fit in memory."""

    def __len__(self) -> int: ...

    def read(self, rows: Tensor) -> Tensor:
        """The inputs at the indices `rows`, [B, ...], as float32 in the domain."""

    def digest(self) -> str:
        """A hash that changes whenever `read` would return something else."""


@dataclass(frozen=True)
class _InMemory:
    x: Tensor

    def __len__(self) -> int:
        return len(self.x)

    def read(self, rows: Tensor) -> Tensor:
        return self.x[rows].float()

    def digest(self) -> str:
        return digest(self.x)


class Split:
    """Inputs `x` and a matrix `y` [N, labels] of 1, 0 and −1 for unknown.

    `index` [N] is each sample's row in `x`. A subset keeps it.
    """

    def __init__(self, x: Tensor | Source, y: Tensor, index: Tensor | None = None) -> None:
        self.source: Source = _InMemory(x) if isinstance(x, Tensor) else x
        self.y = torch.as_tensor(y).to(torch.int8)
        self.index = torch.arange(len(self.source)) if index is None else index
        if self.y.ndim != 2 or len(self.y) != len(self.index):
            raise BenchError(
                f"{len(self.index)} inputs need a label matrix of {len(self.index)} rows, "
                f"not one of shape {tuple(self.y.shape)}."
            )

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Tensor | slice) -> "Split":
        """A subset. Nothing is read."""
        return Split(self.source, self.y[rows], self.index[rows])

    def inputs(self) -> Tensor:
        """All the inputs, [N, ...]. Take a subset first where they may not fit in memory."""
        return self.source.read(self.index)

    def batches(self, size: int) -> Iterator["Split"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def shuffled(self, seed: int = 0) -> "Split":
        return self[torch.randperm(len(self), generator=torch.Generator().manual_seed(seed))]

    def digest(self) -> str:
        return digest(self.source.digest(), self.index, self.y)
