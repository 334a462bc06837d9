"""Gathers linear operations into layers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import bench

from .maps import Map, Selection
from .network import Layer, Network, Term

# About a minute on one core for one sample, if intervals settle none of the neurons.
_MOST_WORK = 1e12


@dataclass(frozen=True, eq=False)
class Affine:
    """A tensor that depends on the input: flattened, it is `bias` + Σ `terms`."""

    shape: tuple[int, ...]
    terms: tuple[Term, ...]
    bias: Tensor


Operand = Affine | Tensor | float


class Builder:
    """Every constant is float64, and on the CPU."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.layers: list[Layer] = []
        self.input = self._newest(shape)

    def network(self, output: Affine) -> Network:
        return Network(len(self.input.bias), (*self.layers, Layer(output.terms, output.bias)))

    def bent(self, value: Affine, leak: float) -> Affine:
        """The value after a leaky ReLU."""
        self.layers.append(Layer(value.terms, value.bias, float(leak)))
        network = Network(len(self.input.bias), tuple(self.layers))
        if network.bounding_cost > _MOST_WORK:
            raise bench.NotApplicable(
                f"the model is too large: bounding its first {sum(network.widths):,} neurons "
                f"takes over {_MOST_WORK:.0e} multiplications for each sample"
            )
        return self._newest(value.shape)

    def stored(self, value: Affine) -> Affine:
        """The same value, computed once however often it is used."""
        plain = len(value.terms) == 1 and not value.terms[0].maps
        return value if plain else self.bent(value, 1.0)

    def mapped(self, value: Affine, linear: Map, shape: Sequence[int]) -> Affine:
        value = self.stored(value) if len(value.terms) > 1 else value
        terms = tuple(Term(source, (*maps, linear)) for source, maps in value.terms)
        return Affine(tuple(shape), terms, linear.apply(value.bias[None])[0])

    def scaled(self, value: Affine, factor: Tensor | float) -> Affine:
        factor = torch.as_tensor(factor, dtype=torch.float64)
        value = self._spread(value, factor.shape)
        return self.mapped(value, Map(weight=factor.expand(value.shape).flatten()), value.shape)

    def sum(self, first: Operand, second: Operand, factor: float = 1.0) -> Affine:
        """first + factor·second."""
        one, other = _affine(first), _affine(second)
        other = other if factor == 1 else self.scaled(other, factor)
        one, other = self._spread(one, other.shape), self._spread(other, one.shape)
        return Affine(one.shape, one.terms + other.terms, one.bias + other.bias)

    def larger(self, first: Operand, second: Operand, sign: float = 1.0) -> Affine:
        """max(a, b) = b + relu(a − b). With the sign −1 it is min(a, b) = b − relu(b − a)."""
        if not isinstance(second, Affine) and isinstance(first, Affine):
            if torch.as_tensor(second).eq(-sign * math.inf).all():
                return self._spread(first, torch.as_tensor(second).shape)
        elif isinstance(second, Affine):
            second = self.stored(second)
        ahead = self.sum(first, second, -1) if sign > 0 else self.sum(second, first, -1)
        return self.sum(second, self.bent(ahead, 0.0), sign)

    def rearranged(self, move: Callable[..., Tensor], *values: Affine) -> Affine:
        """`move(*values)`, where each result is a constant or a copy of one of the values."""
        sizes = [len(value.bias) for value in values]
        numbers = torch.arange(1, sum(sizes) + 1, dtype=torch.float64).split(sizes)
        numbered = [part.reshape(v.shape) for part, v in zip(numbers, values, strict=True)]
        constant = move(*(0 * part for part in numbered))
        moved = move(*numbered)
        origin = torch.where(moved == constant, 0, moved).flatten().long() - 1
        total = _affine(constant)
        for value, size in zip(values, sizes, strict=True):
            if torch.equal(origin, torch.arange(size)):
                return replace(value, shape=total.shape)
            own = (origin >= 0) & (origin < size)
            selection = Selection(weight=own.double(), index=origin * own, inputs=size)
            total = self.sum(total, self.mapped(value, selection, total.shape))
            origin = origin - size
        return total

    def _spread(self, value: Affine, other: Sequence[int]) -> Affine:
        shape = tuple(torch.broadcast_shapes(value.shape, tuple(other)))
        if not value.terms:
            return _affine(value.bias.reshape(value.shape).expand(shape))
        return value if shape == value.shape else self.rearranged(lambda t: t.expand(shape), value)

    def _newest(self, shape: Sequence[int]) -> Affine:
        zero = torch.zeros(math.prod(shape), dtype=torch.float64)
        return Affine(tuple(shape), (Term(len(self.layers)),), zero)


def _affine(value: Operand) -> Affine:
    if isinstance(value, Affine):
        return value
    constant = torch.as_tensor(value, dtype=torch.float64)
    return Affine(tuple(constant.shape), (), constant.flatten())
