"""Pre-activation bounds over one sample's region, by intervals and CROWN (Zhang et al. 2018)."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from .activations.envelope import Activation, Envelope
from .network import Layer, Network
from .regions import Least, Region
from .rounding import LARGEST
from .sparse_bounds import is_local, local_bounds

_VALUES_AT_ONCE = 2**19


class Bounded(NamedTuple):
    network: Network
    envelopes: tuple[Envelope | None, ...]
    """For each layer that has an activation, over its neurons' ranges."""


def rows_at_once(network: Network) -> int:
    return max(4, _VALUES_AT_ONCE // (network.inputs + sum(network.widths)))


def bounded(network: Network, region: Region) -> Bounded | None:
    """Interval bound propagation, then CROWN for the neurons that it leaves unstable.

    The layers get their rounding errors on the way. None if float32 may overflow.
    """
    middles, radii = [(region.low + region.high)[None] / 2], [(region.high - region.low)[None] / 2]
    layers: list[Layer] = []
    envelopes: list[Envelope | None] = []
    for exact, absolute in zip(network.layers, network.absolute.layers, strict=True):
        error = _rounding_error(exact, absolute, middles, radii)
        if error is None:
            return None
        layer = replace(exact, error=error)
        layers.append(layer)
        middle, radius = layer.before_activation(middles), absolute.before_activation(radii) + error
        low, high, envelope = middle - radius, middle + radius, None
        if layer.activation is not None:
            index = len(layers) - 1
            if index or not region.is_box or any(len(term.maps) > 1 for term in layer.terms):
                so_far = Network(network.inputs, tuple(layers)).up_to(index)
                _narrow(Bounded(so_far, (*envelopes, None)), region, layer.activation, low, high)
            envelope = layer.activation.envelope(low, high)
            if layer.leak is None:
                low, high = envelope.image
            else:
                low, high = layer.activated(envelope.polygon.z).aminmax(dim=0)
        envelopes.append(envelope)
        middles.append((low + high) / 2)
        radii.append((high - low) / 2)
    return Bounded(Network(network.inputs, tuple(layers)), tuple(envelopes))


def _rounding_error(
    layer: Layer, absolute: Layer, middles: list[Tensor], radii: list[Tensor]
) -> Tensor | None:
    """For each of the layer's values, from the ranges of its sources. None if one is too large."""
    assert layer.rounding is not None
    total, largest = torch.zeros_like(layer.bias), []
    for source, maps in absolute.terms:
        size = middles[source].abs() + radii[source]
        for linear in maps:
            largest.append(size.max())
            size = linear.apply(size)
        total = total + size[0]
    error = layer.rounding.error(total)
    return error if torch.stack([*largest, (total + error).max()]).max() <= LARGEST else None


def lower_bounds(known: Bounded, region: Region, c: Tensor) -> tuple[Tensor, Least]:
    """[N]: lower bounds on c·outputs, and the minima of their linear parts."""
    offsets = c.new_zeros(len(c))

    def through(index: int, a: Tensor) -> Tensor:
        envelope = known.envelopes[index]
        assert envelope is not None
        (lower, upper), positive, negative = envelope.lines, a.relu(), a.clamp_max(0)
        offsets.addmv_(positive, lower.offset[0]).addmv_(negative, upper.offset[0])
        return positive.mul_(lower.slope).addcmul_(negative, upper.slope)

    a, constant, error = known.network.pull(c, through)
    least = region.least(a)
    return constant + offsets - error + least.value, least


def _narrow(
    earlier: Bounded, region: Region, activation: Activation, low: Tensor, high: Tensor
) -> None:
    """Writes to `low` and `high`, the bounds on the outputs of `earlier`."""
    network = earlier.network
    sparse = is_local(network)
    size = _VALUES_AT_ONCE // network.inputs + 1 if sparse else rows_at_once(network)
    for sign, side in ((1, low[0]), (-1, high[0])):
        unstable = activation.envelope(low, high).unstable[0].nonzero()[:, 0]
        for part in unstable.split(size) if len(unstable) else ():
            if sparse:
                found = local_bounds(network, earlier.envelopes, region, part, sign)
            else:
                found = lower_bounds(earlier, region, sign * picking(part, len(side)))[0]
            side[part] = sign * torch.fmax(sign * side[part], found)


def picking(positions: Tensor, size: int) -> Tensor:
    """[K, size]: the c that picks each of those outputs."""
    rows = torch.zeros(len(positions), size, dtype=torch.float64)
    return rows.scatter_(1, positions[:, None], 1.0)
