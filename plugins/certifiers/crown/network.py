"""A piecewise-linear network as layers of one kind, which can be run forwards and backwards."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import leaky_relu

from .linear_maps import Map
from .rounding import Rounding

Through = Callable[[int, Tensor], Tensor]
"""Replaces the activation of the layer with that index."""


class Term(NamedTuple):
    source: int
    """0 for the input, and i + 1 for the output of layer i."""
    maps: tuple[Map, ...] = ()

    def apply(self, values: Tensor) -> Tensor:
        for linear in self.maps:
            values = linear.apply(values)
        return values

    def transposed(self, values: Tensor) -> Tensor:
        for linear in reversed(self.maps):
            values = linear.transposed(values)
        return values


@dataclass(frozen=True, eq=False)
class Layer:
    """z = bias + Σ terms ± error, and then z where z > 0 and `leak`·z elsewhere."""

    terms: tuple[Term, ...]
    bias: Tensor
    leak: float = 1.0
    rounding: Rounding | None = None
    error: Tensor | None = None
    """How far `rounding` can move each z, once a sample's region is known."""

    @property
    def neurons(self) -> int:
        """How many of its values pass through a ReLU."""
        return 0 if self.leak == 1 else len(self.bias)

    @property
    def cost(self) -> int:
        """Multiplications for one input."""
        return sum(linear.cost for term in self.terms for linear in term.maps)

    def before_activation(self, values: list[Tensor]) -> Tensor:
        z = self.bias.expand(len(values[0]), -1)
        for term in self.terms:
            z = z + term.apply(values[term.source])
        return z

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Layer":
        terms = (Term(s, tuple(m.changed(change) for m in maps)) for s, maps in self.terms)
        return Layer(tuple(terms), change(self.bias), self.leak)


class LinearBound(NamedTuple):
    """A back-substituted bound a·x + constant ± error. `a` is [N, inputs], and the others [N]."""

    a: Tensor
    constant: Tensor
    error: Tensor


@dataclass(frozen=True, eq=False)
class Network:
    """The last layer is linear. A tensor [N, neurons] has the layers' neurons side by side."""

    inputs: int
    layers: tuple[Layer, ...]

    @cached_property
    def widths(self) -> list[int]:
        return [layer.neurons for layer in self.layers]

    @cached_property
    def cost(self) -> int:
        """The work of one pass, in multiplications. A value costs as much as a hundred of them."""
        return 100 * self.inputs + sum(layer.cost + 100 * len(layer.bias) for layer in self.layers)

    @property
    def bounding_cost(self) -> int:
        """The work of one pass from each neuron back to the input."""
        costs = accumulate(layer.cost + 100 * len(layer.bias) for layer in self.layers)
        return sum(
            n * (cost + 100 * self.inputs) for n, cost in zip(self.widths, costs, strict=True)
        )

    @cached_property
    def single(self) -> "Network":
        """A copy in float32 and without errors, which only guides the search."""
        return self._changed(Tensor.float)

    @cached_property
    def absolute(self) -> "Network":
        """A copy without signs or biases, whose layers carry the radii of intervals."""
        layers = self._changed(Tensor.abs).layers
        return Network(self.inputs, tuple(replace(one, bias=0 * one.bias) for one in layers))

    def up_to(self, index: int) -> "Network":
        """The network whose outputs are that layer's values before the activation."""
        return Network(self.inputs, (*self.layers[:index], replace(self.layers[index], leak=1.0)))

    def run(self, x: Tensor) -> Tensor:
        return self.push(x, lambda index, z: leaky_relu(z, self.layers[index].leak))

    def push(self, x: Tensor, through: Through) -> Tensor:
        """The forward pass: [N, outputs] from [N, inputs]."""
        values = [x]
        for index, layer in enumerate(self.layers):
            z = layer.before_activation(values)
            values.append(through(index, z) if layer.neurons else z)
        return values[-1]

    def pull(self, c: Tensor, through: Through) -> LinearBound:
        """Back-substitution: writes c·outputs as a linear function of the input.

        `through` turns the coefficients of a layer's outputs into coefficients of its z.
        """
        pending, constant = {len(self.layers): c}, c.new_zeros(len(c))
        error = constant
        for index, layer in reversed(list(enumerate(self.layers))):
            a = pending.pop(index + 1, None)
            a = c.new_zeros(len(c), len(layer.bias)) if a is None else a
            a = through(index, a) if layer.neurons else a
            constant = constant.addmv(a, layer.bias)
            if layer.error is not None:
                error = error.addmv(a.abs(), layer.error)
            for term in layer.terms:
                part = term.transposed(a)
                known = pending.get(term.source)
                pending[term.source] = part if known is None else known + part
        return LinearBound(
            pending[0] if pending else c.new_zeros(len(c), self.inputs), constant, error
        )

    def _changed(self, change: Callable[[Tensor], Tensor]) -> "Network":
        return Network(self.inputs, tuple(layer.changed(change) for layer in self.layers))
