"""The directions in which to probe a model, and how much of a gradient to expect in each.

Large inputs get the discrete cosine transform along every axis, where a gradient's weight is far
from even (Guo et al. 2019). Small ones keep their own coordinates.
"""

import math

import torch
from torch import Tensor

_FEW_VALUES = 256
_MOST_CHANNELS = 4
_MOST_FREQUENCIES = 96
"""Along a side of an image. No budget reaches the higher ones."""
_MOST_ENTRIES = 2**22
"""Of the transform of a flat vector."""
_CORNER = 0.5
"""The share of the frequencies from which the first guess of the weights falls."""
_COLOUR = 0.5
"""The first guess of the weight of a contrast between channels, beside that of brightness."""
_BLURS = (0.2, 0.05, 0.0)
"""Shares of a side. Neighbouring frequencies have like weights, so each blur informs the next."""
_PRIOR_COUNT = 4.0
"""How many measurements the coarser estimate is worth."""
_RENEWAL = 1.05
"""The weights are estimated again when the measurements have grown by this factor."""


class Basis:
    """Orthonormal. Coefficients are [k, count], and directions [k, ...] like the points."""

    def __init__(self, like: Tensor) -> None:
        self._shape, size = like.shape[1:], like.shape[1:].numel()
        self.is_coordinates = size <= _FEW_VALUES
        self._matrices: list[Tensor] = []
        if not self.is_coordinates:
            sides = [side for side in self._shape if side > 1]
            is_image = sum(side > _MOST_CHANNELS for side in sides) > 1
            most = _MOST_FREQUENCIES if is_image else _MOST_ENTRIES // size + 1
            self._matrices = [_cosines(side, min(side, most)).to(like) for side in sides]
        self.counts = [len(matrix) for matrix in self._matrices] or [size]
        """The frequencies along each axis."""

    def __len__(self) -> int:
        return math.prod(self.counts)

    def directions(self, coefficients: Tensor) -> Tensor:
        return _transformed(coefficients, self._matrices).reshape(-1, *self._shape)

    def coefficients(self, directions: Tensor) -> Tensor:
        return _transformed(directions.flatten(1), [matrix.T for matrix in self._matrices])


class Spectrum:
    """The expected square of each coefficient of a gradient of length 1, learnt from all samples.

    It differs much between models: a strided convolution has peaks at the highest frequencies.
    """

    def __init__(self, like: Tensor) -> None:
        self.basis = basis = Basis(like)
        guess = torch.ones(len(basis)) if basis.is_coordinates else _first_guess(basis.counts)
        self.weights = self._guess = (guess / guess.sum()).to(like)
        self._sums, self._counts = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self._estimated_at = 0.0
        self._blurs = [[_blur(n, share).to(like) for n in basis.counts] for share in _BLURS]

    @property
    def doubt(self) -> Tensor:
        """Of each weight, on a scale of logarithms."""
        return (1 + self._counts.clamp_min(0)).rsqrt()

    def add(self, sums: Tensor, counts: Tensor) -> None:
        """Each [count]: squared coefficients, and how many measurements those are worth."""
        if self.basis.is_coordinates:  # where every direction is soon measured anyway
            return
        self._sums += sums
        self._counts += counts
        if (total := float(self._counts.sum())) > _RENEWAL * self._estimated_at:
            self.weights, self._estimated_at = self._estimate(), total

    def _estimate(self) -> Tensor:
        weights = self._guess
        for blur in self._blurs:
            seen, counts = _transformed(torch.stack([self._sums / weights, self._counts]), blur)
            weights = weights * ((seen + _PRIOR_COUNT) / (counts + _PRIOR_COUNT)).clamp(0.1, 10)
        return weights / weights.sum()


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


def _blur(count: int, share: float) -> Tensor:
    if share == 0 or count <= _MOST_CHANNELS:
        return torch.eye(count)
    places = torch.arange(count) / (share * count)
    return torch.exp(-((places[:, None] - places) ** 2) / 2)


def _first_guess(counts: list[int]) -> Tensor:
    squared, colour = torch.zeros(counts), torch.ones(counts)
    grids = torch.meshgrid(*(torch.arange(count) for count in counts), indexing="ij")
    for count, frequency in zip(counts, grids, strict=True):
        if count > _MOST_CHANNELS:
            squared += (frequency / (_CORNER * count)) ** 2
        else:
            colour *= torch.where(frequency > 0, _COLOUR, 1)
    return (colour / (1 + squared) ** 2).flatten()
