"""The smooth activations, and the check of what an entry says about one."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

import bench

from .smooth import Curve

_SILU = 2.39935728051547
"""The root of z·tanh(z / 2) = 2."""
_GELU = {"none": math.sqrt(2), "tanh": 1.41850400879094}
_SEAMLESS, _OVERFLOWING = 17, 88
"""Softplus's thresholds: it jumps below the first, and its exp overflows above the second."""
_DEEPEST_ELU = 8
"""onnxruntime rounds exp(z) before it takes 1 off, so its error grows with alpha."""

BUILT_IN = (
    bench.Activation(name="sigmoid", inflections=(0,), saturates=True),
    bench.Activation(name="tanh", inflections=(0,), saturates=True),
    bench.Activation(name="erf", inflections=(0,), saturates=True),
    bench.Activation(name="silu", inflections=(-_SILU, _SILU)),
    bench.Activation(
        name="elu",
        inflections=lambda alpha, scale, _: (0,) if abs(alpha * scale) <= _DEEPEST_ELU else None,
    ),
    bench.Activation(name="gelu", inflections=lambda kind: (-_GELU[kind], _GELU[kind])),
    bench.Activation(
        name="softplus",
        inflections=lambda _beta, limit: () if _SEAMLESS <= limit <= _OVERFLOWING else None,
    ),
)

GATES: dict[str, tuple[Callable[[Tensor], Tensor], tuple[float, ...]]] = {
    "sigmoid": (torch.sigmoid, (-_SILU, _SILU)),
    "erf": (torch.erf, (-1, 1)),
}
"""Each with the inflections of z·gate(z)."""

_GRID = 4 * torch.linspace(-1.57, 1.57, 20_001, dtype=torch.float64).tan().float().double()
"""Out to ±5,000, and 0.0006 apart near 0."""
_TOLERANCE = 1e-7


def activations_of(claim: bench.Claim) -> dict[str, bench.Activation]:
    """By name. A plugin's takes the place of a built-in one."""
    return {one.name: one for one in (*BUILT_IN, *claim.activations)}


@cache
def curve_of(entry: bench.Activation, operation: Any, options: tuple[Any, ...]) -> Curve | None:
    """`options` are the operation's arguments after the first. None if the entry declines them."""
    stated = entry.inflections(*options) if callable(entry.inflections) else entry.inflections
    if stated is None:
        return None
    names = (argument.name for argument in operation._schema.arguments[1:])
    function = partial(operation, **dict(zip(names, options, strict=True)))
    try:
        return _checked(Curve(function, tuple(sorted(stated)), entry.saturates), entry.name)
    except (RuntimeError, IndexError) as error:
        first_line = str(error).partition("\n")[0].rstrip(".")
        cause = f"its values and slopes cannot be taken on a vector of float64 ({first_line})"
        raise _wrong(entry.name, cause) from error


def _checked(curve: Curve, name: str) -> Curve:
    """Raises `NotApplicable` if a fine grid contradicts the curve's inflections or rounding."""
    values, slopes = curve.with_slopes(_GRID)
    if values.dtype != _GRID.dtype:
        raise _wrong(name, f"it gives {values.dtype} for float64")
    pieces = torch.bucketize(_GRID, _GRID.new_tensor(curve.inflections))
    inside = ~torch.isin(_GRID, _GRID.new_tensor(curve.inflections))
    for piece in pieces[inside].unique():
        own = inside & (pieces == piece)
        z, slope = _GRID[own], slopes[own]
        if min(_fall(slope), _fall(-slope)) > _TOLERANCE * (1 + slope.abs().max()):
            raise _wrong(name, f"it is neither convex nor concave from {z[0]:.4g} to {z[-1]:.4g}")
    rounding = curve.rounding(_GRID.abs(), values.abs())
    # A jump is a rise that no slope on the way accounts for.
    if not (curve.chords(_GRID)[1] >= -rounding[1:] / 4).all():
        raise _wrong(name, "it is not continuous and finite everywhere")
    if not ((curve(_GRID.float()) - values).abs() <= rounding).all():
        raise _wrong(name, "float32 is further from it than the bounds allow")
    if curve(_GRID.flip(0).view(3, -1)).flatten().flip(0).sub(values).abs().gt(rounding).any():
        raise _wrong(name, "it does not work on each value by itself")
    return curve


def _fall(values: Tensor) -> float:
    """The most by which a value is below an earlier one."""
    return float((values.cummax(0).values - values).max())


def _wrong(name: str, cause: str) -> bench.NotApplicable:
    return bench.NotApplicable(f"the activation '{name}' does not fit its entry: {cause}")
