"""The linear maps that layers are made of. Each takes flat vectors [N, inputs] to [N, outputs]."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from scipy.sparse import csr_array, diags_array, eye_array, kron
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

    @property
    def summands(self) -> int:
        """The most products that are added for one output."""
        return 1

    @cached_property
    def sparse(self) -> csr_array:
        """[outputs, inputs], with `cost` entries at most."""
        return csr_array(diags_array(self.weight.numpy()))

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

    @property
    def summands(self) -> int:
        return int(self.weight.count_nonzero(1).max())  # adding a zero is exact

    @cached_property
    def sparse(self) -> csr_array:
        inner = kron(csr_array(self.weight.numpy()), eye_array(self.after), "csr")
        return csr_array(kron(eye_array(self.before), inner, "csr"))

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
        return math.prod(self.target) * self.summands

    @property
    def summands(self) -> int:
        return self.weight[0].numel()

    @cached_property
    def sparse(self) -> csr_array:
        inputs, outputs = math.prod(self.source), math.prod(self.target)
        ends = [end for padding in reversed(self.padding) for end in (padding, padding)]
        read = torch.constant_pad_nd(torch.arange(inputs).reshape(self.source), ends, -1)
        for axis, (stride, dilation) in enumerate(zip(self.stride, self.dilation, strict=True), 2):
            span = dilation * (self.weight.shape[axis] - 1) + 1
            read = read.unfold(axis, span, stride)[..., ::dilation]
        # [images, groups, channels out, channels in, positions, kernel]
        grouped, positions = (self.source[0], self.groups), math.prod(self.target[2:])
        channels, kernel = self.weight.shape[1], self.weight[0, 0].numel()
        weight, rows, columns = torch.broadcast_tensors(
            self.weight.reshape(1, self.groups, -1, channels, 1, kernel),
            torch.arange(outputs).reshape(*grouped, -1, 1, positions, 1),
            read.reshape(*grouped, 1, channels, positions, kernel),
        )
        values, *places = (part[columns >= 0].numpy() for part in (weight, rows, columns))
        return csr_array((values, tuple(places)), (outputs, inputs))

    def _convolved(
        self, values: Tensor, shape: tuple[int, ...], transposed: bool, unread: list[int]
    ) -> Tensor:
        return torch.convolution(
            values.reshape(-1, *shape[1:]),
            self.weight,
            None,
            self.stride,
            self.padding,
            self.dilation,
            transposed,
            unread,
            self.groups,
        ).reshape(len(values), -1)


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

    @cached_property
    def sparse(self) -> csr_array:
        entries = self.weight.numpy(), self.index.numpy(), range(len(self.index) + 1)
        return csr_array(entries, (len(self.index), self.inputs))
