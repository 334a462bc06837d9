"""Finds SiLU and GELU where they are written out as products, as ONNX files have them."""

from functools import cache
from typing import Any

from torch import Tensor, fx

from .activations.entries import GATES
from .activations.smooth import Curve
from .layer_builder import Affine, Builder

Values = dict[str, Any]
"""By the name of each node so far."""
_MOST_SCALING = 2.0**16
"""The products on the way are no layers, so nothing else keeps them within float32's range."""


def gated(build: Builder, product: fx.Node, values: Values) -> Affine | None:
    """For a·x times b·(gate(c·x) + d), in either order. None for any other product."""
    for first, second in (product.args, product.args[::-1]):
        x, a, steps = _unscaled(first, values)
        gate, b, more_steps = _unscaled(second, values)
        gate, d = _unshifted(gate, values)
        if _name(gate) not in GATES:
            continue
        argument = gate.args[0]
        same_x, c, inner_steps = _unscaled(argument, values)
        if same_x is x:
            own = build.activated(values[argument.name], _curve(_name(gate), d))
            return build.scaled(own, a * b / c).rounded(2 * (steps + more_steps + inner_steps))
    return None


@cache
def _curve(name: str, shift: float) -> Curve:
    gate, inflections = GATES[name]
    return Curve(lambda z: z * (gate(z) + shift), inflections, saturates=False)


def _unscaled(node: Any, values: Values) -> tuple[Any, float, int]:
    """The node that this one is a multiple of, the factor, and in how many steps it is applied."""
    factor, steps = 1.0, 0
    while _name(node) in ("mul", "div") and (pair := _with_number(node, values)):
        inner, number = pair
        if _name(node) == "div" and inner is not node.args[0]:
            break
        further = factor * number if _name(node) == "mul" else factor / number
        if not 1 / _MOST_SCALING <= abs(further) <= _MOST_SCALING:
            break
        node, factor, steps = inner, further, steps + 1
    return node, factor, steps


def _unshifted(node: Any, values: Values) -> tuple[Any, float]:
    return (_name(node) == "add" and _with_number(node, values)) or (node, 0.0)


def _with_number(node: fx.Node, values: Values) -> tuple[fx.Node, float] | None:
    """The variable and the number, if the node has just those two, and keeps the shape."""
    if len(node.args) != 2 or node.kwargs:
        return None
    for variable, other in (node.args, node.args[::-1]):
        number = values[other.name] if isinstance(other, fx.Node) else other
        if isinstance(number, Tensor) and number.numel() == 1:
            number = number.item()
        if isinstance(variable, fx.Node) and isinstance(number, int | float):
            own = values[variable.name]
            if isinstance(own, Affine) and own.shape == values[node.name].shape:
                return variable, float(number)
    return None


def _name(node: Any) -> str:
    is_aten = getattr(getattr(node, "target", None), "namespace", "") == "aten"
    return node.target.__name__.partition(".")[0] if is_aten else ""
