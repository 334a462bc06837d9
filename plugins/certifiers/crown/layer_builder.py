"""Builds a `Network` from traced operations, merging the linear ones into layers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import bench

from .activations.envelope import Activation
from .activations.relu import RELU
from .linear_maps import Map, Selection
from .network import Layer, Network, Term
from .rounding import LARGEST, Rounding, sizes

# About a minute on one core for one sample, if intervals settle none of the neurons.
MOST_WORK = 1e12
# The rounding bound grows with a limit that is added and taken off again. ReLU6's is below this.
_NEAR_LIMIT = 8.0


@dataclass(frozen=True, eq=False)
class Affine:
    """A tensor that depends on the input: flattened, it is `bias` + Σ `terms`."""

    shape: tuple[int, ...]
    terms: tuple[Term, ...]
    bias: Tensor
    rounding: Rounding

    def rounded(self, steps: int) -> "Affine":
        """The value with `steps` more float32 roundings counted in its error."""
        return replace(self, rounding=self.rounding.after(steps))

    def layer(self, activation: Activation | None = None, leak: Tensor | None = None) -> Layer:
        return Layer(self.terms, self.bias, activation, leak, self.rounding)


Operand = Affine | Tensor | float


class Builder:
    """Every constant is float64, and on the CPU."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.layers: list[Layer] = []
        self.input = self._newest(shape)

    def network(self, output: Affine) -> Network:
        """Without the layers that the output does not use."""
        layers, used = [*self.layers, output.layer()], {0, len(self.layers) + 1}
        for source, layer in reversed(list(enumerate(layers, 1))):
            if source in used:
                used.update(term.source for term in layer.terms)
        place = {source: at for at, source in enumerate(sorted(used))}
        kept = (
            replace(layer, terms=tuple(Term(place[source], maps) for source, maps in layer.terms))
            for source, layer in enumerate(layers, 1)
            if source in used
        )
        return Network(len(self.input.bias), tuple(kept))

    def bent(self, value: Affine, leak: Tensor | float) -> Affine:
        """Applies a leaky ReLU. `leak` is broadcast to the value's shape."""
        leaks = torch.as_tensor(leak, dtype=torch.float64).expand(value.shape).flatten()
        if not sizes(leaks).any():
            return self.activated(value, RELU)
        result = self.activated(value, RELU, leaks)
        return result if (leaks == -1).all() else result.rounded(2)

    def activated(
        self, value: Affine, activation: Activation | None, leak: Tensor | None = None
    ) -> Affine:
        """Ends a layer."""
        self.layers.append(value.layer(activation, leak))
        network = Network(len(self.input.bias), tuple(self.layers))
        if network.bounding_cost > MOST_WORK:
            raise bench.NotApplicable(
                f"the model is too large: bounding its first {sum(network.widths):,} neurons "
                f"takes over {MOST_WORK:.0e} multiplications for each sample"
            )
        return self._newest(value.shape)

    def stored(self, value: Affine) -> Affine:
        """The same value as a layer's output, so that it is computed only once."""
        plain = len(value.terms) == 1 and not value.terms[0].maps
        return value if plain else self.activated(value, None)

    def mapped(self, value: Affine, linear: Map, shape: Sequence[int]) -> Affine:
        value = self.stored(value) if len(value.terms) > 1 else value
        terms = tuple(Term(source, (*maps, linear)) for source, maps in value.terms)
        bias = linear.apply(value.bias[None])[0]
        constants = sizes(linear.changed(sizes).apply(value.rounding.constants[None])[0])
        result = Affine(tuple(shape), terms, bias, Rounding(value.rounding.steps, constants))
        # A weight may be rounded too, twice if it is the inverse of a divisor.
        return result.rounded(linear.summands + 2)

    def scaled(self, value: Affine, factor: Tensor | float) -> Affine:
        factor = torch.as_tensor(factor, dtype=torch.float64)
        value = self._spread(value, factor.shape)
        return self.mapped(value, Map(weight=factor.expand(value.shape).flatten()), value.shape)

    def sum(self, first: Operand, second: Operand, factor: float = 1.0) -> Affine:
        """first + factor·second."""
        one, other = _affine(first), _affine(second)
        other = other if factor == 1 else self.scaled(other, factor)
        one, other = self._spread(one, other.shape), self._spread(other, one.shape)
        steps = max(one.rounding.steps, other.rounding.steps)
        rounding = Rounding(steps, sizes(one.rounding.constants + other.rounding.constants))
        return Affine(one.shape, one.terms + other.terms, one.bias + other.bias, rounding.after(1))

    def larger(self, first: Operand, second: Operand, sign: float = 1.0) -> Affine:
        """max(a, b) = b + relu(a − b). With the sign −1 it is min(a, b) = b − relu(b − a)."""
        if not isinstance(second, Affine) and isinstance(first, Affine):
            limit = torch.as_tensor(second, dtype=torch.float64)
            # No sample is certified if a value, with its constants, can get that far.
            if (-sign * limit > 4 * LARGEST).all():
                return self._spread(first, limit.shape)
            if (limit.abs() > _NEAR_LIMIT).any():
                first, second = second, first
        if isinstance(second, Affine):
            second = self.stored(second)
        ahead = self.sum(first, second, -1) if sign > 0 else self.sum(second, first, -1)
        return self.sum(second, self.bent(ahead, 0.0), sign)

    def rearranged(self, move: Callable[..., Tensor], *values: Affine) -> Affine:
        """`move(*values)`, where each result is a constant or a copy of one of the values."""
        counts = [len(value.bias) for value in values]
        numbers = torch.arange(1, sum(counts) + 1, dtype=torch.float64).split(counts)
        numbered = [part.reshape(v.shape) for part, v in zip(numbers, values, strict=True)]
        constant = move(*(0 * part for part in numbered))
        moved = move(*numbered)
        origin = torch.where(moved == constant, 0, moved).flatten().long() - 1
        total = _affine(constant)
        for value, size in zip(values, counts, strict=True):
            if torch.equal(origin, torch.arange(size)):
                return replace(value, shape=total.shape)
            own = (origin >= 0) & (origin < size)
            selection = Selection(weight=own.double(), index=origin * own, inputs=size)
            total = self.sum(total, self.mapped(value, selection, total.shape))
            origin = origin - size
        # The model copies, where the products and sums above would round.
        steps = max(1, *(value.rounding.steps for value in values))
        return replace(total, rounding=total.rounding._replace(steps=steps))

    def _spread(self, value: Affine, other: Sequence[int]) -> Affine:
        shape = tuple(torch.broadcast_shapes(value.shape, tuple(other)))
        if not value.terms:
            constant = _affine(value.bias.reshape(value.shape).expand(shape))
            return constant.rounded(value.rounding.steps)
        return value if shape == value.shape else self.rearranged(lambda t: t.expand(shape), value)

    def _newest(self, shape: Sequence[int]) -> Affine:
        zero = torch.zeros(math.prod(shape), dtype=torch.float64)
        return Affine(tuple(shape), (Term(len(self.layers)),), zero, Rounding(0, zero))


def _affine(value: Operand) -> Affine:
    if isinstance(value, Affine):
        return value
    constant = torch.as_tensor(value, dtype=torch.float64)
    bias = constant.flatten()
    # A Python number is rounded to float32 where it is used.
    return Affine(tuple(constant.shape), (), bias, Rounding(1, sizes(bias)))
