"""The linear maps that layers are made of. Each takes flat vectors [N, inputs] to [N, outputs]."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Map:
    """Multiplies each value by its own weight. The subclasses mix values."""

    weight: Tensor

    def apply(self, values: Tensor) -> Tensor:
        return values * self.weight

    def transposed(self, values: Tensor) -> Tensor:
        return values * self.weight

    @property
    def cost(self) -> int:
        """Multiplications for one vector."""
        return self.weight.numel()

    def changed(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, weight=change(self.weight))


@dataclass(frozen=True, kw_only=True, eq=False)
class Matrix(Map):
    """`weight` [out, in] along the middle axis of values of the shape [before, in, after]."""

    before: int = 1
    after: int = 1

    def apply(self, values: Tensor) -> Tensor:
        return self._product(self.weight, values)

    def transposed(self, values: Tensor) -> Tensor:
        return self._product(self.weight.T, values)

    @property
    def cost(self) -> int:
        return self.before * self.weight.numel() * self.after

    def _product(self, weight: Tensor, values: Tensor) -> Tensor:
        if self.before == self.after == 1:
            return values @ weight.T
        grid = values.reshape(len(values), self.before, weight.shape[1], self.after)
        return torch.einsum("oi,nbia->nboa", weight, grid).flatten(1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Convolution(Map):
    source: tuple[int, ...]
    """The input's shape, [images, channels, ...]."""
    target: tuple[int, ...]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int

    def apply(self, values: Tensor) -> Tensor:
        return self._convolved(values, self.source, False, [0] * len(self.stride))

    def transposed(self, values: Tensor) -> Tensor:
        sides = self.source[2:], self.weight.shape[2:], self.stride, self.padding, self.dilation
        unread = [
            (side + 2 * padding - dilation * (kernel - 1) - 1) % stride
            for side, kernel, stride, padding, dilation in zip(*sides, strict=True)
        ]
        return self._convolved(values, self.target, True, unread)

    @property
    def cost(self) -> int:
        return math.prod(self.target) * self.weight[0].numel()

    def _convolved(
        self, values: Tensor, shape: tuple[int, ...], transposed: bool, unread: list[int]
    ) -> Tensor:
        return torch.convolution(
            values.reshape(-1, *shape[1:]), self.weight, None,
            self.stride, self.padding, self.dilation, transposed, unread, self.groups,
        ).reshape(len(values), -1)  # fmt: skip


@dataclass(frozen=True, kw_only=True, eq=False)
class Selection(Map):
    """Output i is `weight[i]` times the input at `index[i]`."""

    index: Tensor
    inputs: int

    def apply(self, values: Tensor) -> Tensor:
        return values.index_select(1, self.index) * self.weight

    def transposed(self, values: Tensor) -> Tensor:
        total = values.new_zeros(len(values), self.inputs)
        return total.index_add_(1, self.index, values * self.weight)
