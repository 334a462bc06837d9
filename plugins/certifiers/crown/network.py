"""A network as layers of one kind, which can be run forwards and backwards."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from .activations.envelope import Activation
from .linear_maps import Map
from .rounding import Rounding

Through = Callable[[int, Tensor], Tensor]
"""For the layer with that index: from coefficients on its activation to coefficients on its z."""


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
    """z = bias + Σ terms ± error, and then leak·z + (1 − leak)·activation(z), if there is one."""

    terms: tuple[Term, ...]
    bias: Tensor
    activation: Activation | None = None
    leak: Tensor | None = None
    """[values], for a ReLU alone."""
    rounding: Rounding | None = None
    error: Tensor | None = None
    """How far `rounding` can move each z, once a sample's region is known."""

    @property
    def neurons(self) -> int:
        """How many of its values pass through an activation."""
        return 0 if self.activation is None else len(self.bias)

    @property
    def cost(self) -> int:
        """Multiplications for one input."""
        return sum(linear.cost for term in self.terms for linear in term.maps)

    def before_activation(self, values: list[Tensor]) -> Tensor:
        z = self.bias.expand(len(values[0]), -1)
        for term in self.terms:
            z = z + term.apply(values[term.source])
        return z

    def activated(self, z: Tensor) -> Tensor:
        if self.activation is None:
            return z
        return self.activation(z) if self.leak is None else self.activation(z).lerp(z, self.leak)

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Layer":
        terms = (Term(s, tuple(m.changed(change) for m in maps)) for s, maps in self.terms)
        return Layer(tuple(terms), change(self.bias))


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

    @property
    def bounding_cost(self) -> int:
        """The work of one pass from each neuron back to the input, in multiplications.

        A value costs as much as a hundred of them.
        """
        costs = accumulate(layer.cost + 100 * len(layer.bias) for layer in self.layers)
        return sum(
            n * (cost + 100 * self.inputs) for n, cost in zip(self.widths, costs, strict=True)
        )

    @cached_property
    def absolute(self) -> "Network":
        """A copy without signs or biases, whose layers carry the radii of intervals."""
        layers = (layer.changed(Tensor.abs) for layer in self.layers)
        return Network(self.inputs, tuple(replace(one, bias=0 * one.bias) for one in layers))

    def up_to(self, index: int) -> "Network":
        """The network whose outputs are that layer's values before the activation."""
        last = replace(self.layers[index], activation=None, leak=None)
        return Network(self.inputs, (*self.layers[:index], last))

    def run(self, x: Tensor) -> Tensor:
        """The forward pass: [N, outputs] from [N, inputs]."""
        values = [x]
        for layer in self.layers:
            values.append(layer.activated(layer.before_activation(values)))
        return values[-1]

    def pull(self, c: Tensor, through: Through) -> LinearBound:
        """Back-substitution: writes c·outputs as a linear function of the input."""
        pending, constant = {len(self.layers): c}, c.new_zeros(len(c))
        error = constant
        for index, layer in reversed(list(enumerate(self.layers))):
            a = pending.pop(index + 1, None)
            a = c.new_zeros(len(c), len(layer.bias)) if a is None else a
            if layer.leak is not None:
                a = through(index, a * (1 - layer.leak)) + a * layer.leak
            elif layer.neurons:
                a = through(index, a)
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
