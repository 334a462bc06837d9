"""The directions in which to probe a model, and how much of a gradient to expect in each.

A gradient has most of its weight in an input's low frequencies (Guo et al. 2019), so large inputs
get the discrete cosine transform along every axis. Small ones keep their own coordinates.
"""

import math

import torch
from torch import Tensor

_FEW_VALUES = 256
_MOST_FREQUENCIES = 96
"""Along a side of an image. No budget reaches the higher ones."""
_MOST_ENTRIES = 2**22
_CORNER = 8.0
"""The frequency, in half waves across an image, from which the expected weight falls."""
_FALL = 2.0
_COLOUR = 0.5
"""The weight of a contrast between channels, beside that of brightness."""


class Basis:
    """Orthonormal. Coefficients are [k, count], and directions [k, ...] like the points."""

    def __init__(self, like: Tensor) -> None:
        self._shape, size = like.shape[1:], like[0].numel()
        self.is_coordinates = size <= _FEW_VALUES
        self._sides = [side for side in self._shape if side > 1]
        self._matrices: list[Tensor] = []
        weights = torch.ones(size)
        if not self.is_coordinates:
            long_sides = sum(side > 4 for side in self._sides)
            most = _MOST_FREQUENCIES if long_sides > 1 else _MOST_ENTRIES // size + 1
            self._matrices = [_cosines(side, min(side, most)).to(like) for side in self._sides]
            weights = _spectrum([len(matrix) for matrix in self._matrices], long_sides)
        self.weights = (weights / weights.sum()).to(like)
        """[count]: the expected square of each coefficient of a gradient of length 1."""
        self.order = self.weights.argsort(descending=True, stable=True)

    def __len__(self) -> int:
        return len(self.weights)

    def directions(self, coefficients: Tensor) -> Tensor:
        return _transformed(coefficients, self._matrices).reshape(-1, *self._shape)

    def coefficients(self, directions: Tensor) -> Tensor:
        return _transformed(directions.flatten(1), [matrix.T for matrix in self._matrices])

    def vectors(self, indices: Tensor) -> Tensor:
        zeros = self.weights.new_zeros(len(indices), len(self))
        return self.directions(zeros.scatter_(1, indices[:, None], 1))


def _transformed(values: Tensor, matrices: list[Tensor]) -> Tensor:
    """[k, n] by a matrix along each axis. Each product moves its axis to the end."""
    for matrix in matrices:
        values = (values.reshape(len(values), len(matrix), -1).mT @ matrix).flatten(1)
    return values


def _cosines(side: int, frequencies: int) -> Tensor:
    """[frequencies, side]: the first rows of the DCT-II."""
    places = (torch.arange(side, dtype=torch.float64) + 0.5) * math.pi / side
    waves = torch.cos(torch.arange(frequencies)[:, None] * places)
    return waves / waves.norm(dim=1, keepdim=True)


def _spectrum(counts: list[int], long_sides: int) -> Tensor:
    squared, colour = torch.zeros(counts), torch.ones(counts)
    grids = torch.meshgrid(*(torch.arange(count) for count in counts), indexing="ij")
    for count, frequency in zip(counts, grids, strict=True):
        if count > 4:
            # A flat vector may be an image's rows, or have no order at all.
            corner = _CORNER * (count / 32) ** 0.5 if long_sides > 1 else count
            squared += (frequency / corner) ** 2
        else:
            colour *= torch.where(frequency > 0, _COLOUR, 1)
    return (colour / (1 + squared) ** _FALL).flatten()
