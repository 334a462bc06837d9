"""Pre-activation bounds over one sample's region, and the network of its unstable neurons."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from .linear_maps import Matrix
from .network import Layer, Network, Term
from .regions import Region
from .relaxation import Lines, Relaxation, initial_alpha
from .rounding import LARGEST
from .sparse_bounds import is_local, local_bounds

_VALUES_AT_ONCE = 2**19


class Bounded(NamedTuple):
    """A network with its pre-activation bounds `low` and `high`, each [1, neurons]."""

    network: Network
    low: Tensor
    high: Tensor


def rows_at_once(network: Network) -> int:
    return max(4, _VALUES_AT_ONCE // (network.inputs + sum(network.widths)))


def bounded(network: Network, region: Region) -> Bounded | None:
    """Interval bound propagation, then CROWN for the neurons that it leaves unstable.

    The layers get their rounding errors on the way. None if float32 may overflow.
    """
    middles, radii = [(region.low + region.high)[None] / 2], [(region.high - region.low)[None] / 2]
    lows = highs = middles[0][:, :0]
    layers: list[Layer] = []
    for exact, absolute in zip(network.layers, network.absolute.layers, strict=True):
        error = _rounding_error(exact, absolute, middles, radii)
        if error is None:
            return None
        layer = replace(exact, error=error)
        layers.append(layer)
        middle, radius = layer.before_activation(middles), absolute.before_activation(radii) + error
        low, high = middle - radius, middle + radius
        if layer.neurons:
            index = len(layers) - 1
            if index or not region.is_box or any(len(term.maps) > 1 for term in layer.terms):
                so_far = Network(network.inputs, tuple(layers)).up_to(index)
                _narrow(Bounded(so_far, lows, highs), region, low, high, 0)
            lows, highs = torch.cat([lows, low], 1), torch.cat([highs, high], 1)
            ends = leaky_relu(torch.cat([low, high, low.relu().minimum(high)]), layer.leak)
            low, high = ends.amin(0, keepdim=True), ends.amax(0, keepdim=True)
        middles.append((low + high) / 2)
        radii.append((high - low) / 2)
    return Bounded(Network(network.inputs, tuple(layers)), lows, highs)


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


def refine_bounds(known: Bounded, region: Region, steps: int) -> Bounded:
    """α-CROWN: narrower bounds, from slopes that are optimised for each neuron and side."""
    network, low, high, start = known.network, known.low.clone(), known.high.clone(), 0
    for index, width in enumerate(network.widths):
        if width and start:
            earlier = Bounded(network.up_to(index), low[:, :start], high[:, :start])
            own = slice(start, start + width)
            _narrow(earlier, region, low[:, own], high[:, own], steps)
        start += width
    return Bounded(network, low, high)


def lower_bounds(known: Bounded, region: Region, c: Tensor, steps: int) -> Tensor:
    """[N]: lower bounds on c·outputs."""
    network, low, high = known
    alpha_beta = initial_alpha(low, high)
    if steps:
        search = Relaxation(network.single, region.single, low.float(), high.float())
        rates = [0.5 * 0.8**step for step in range(steps)]
        alpha_beta = search.optimise(c.float(), alpha_beta.float(), rates)[0].double()
    return Relaxation(network, region, low, high).bound(c, alpha_beta)[0]


def _narrow(earlier: Bounded, region: Region, low: Tensor, high: Tensor, steps: int) -> None:
    """Writes to `low` and `high`, the bounds on the outputs of `earlier`."""
    network = earlier.network
    sparse = not steps and is_local(network)
    size = _VALUES_AT_ONCE // network.inputs + 1 if sparse else rows_at_once(network)
    for sign, side in ((1, low[0]), (-1, high[0])):
        unsettled = ((low < 0) & (high > 0))[0].nonzero()[:, 0]
        for part in unsettled.split(size) if len(unsettled) else ():
            if sparse:
                found = local_bounds(network, region, earlier.low, earlier.high, part, sign)
            else:
                found = lower_bounds(earlier, region, sign * _picking(part, len(side)), steps)
            side[part] = sign * torch.fmax(sign * side[part], found)


def folded(known: Bounded, most_cost: float) -> Bounded | None:
    """The same function on the region, with its stable neurons folded into the linear layers.

    Each layer then has one matrix for the input and one for each earlier layer. None if those
    would cost more than `most_cost`.
    """
    network, low, high = known
    lines = Lines.between(low[0], high[0])
    unsettled = lines.open > 0
    count, outputs = int(unsettled.sum()), len(network.layers[-1].bias)
    if (count + outputs) * (network.inputs + count / 2) > most_cost:
        return None
    kept = [part.nonzero()[:, 0] for part in unsettled.split(network.widths)]
    kept[-1] = torch.arange(outputs)
    signs = zip(lines.on.split(network.widths), lines.open.split(network.widths), strict=True)
    slopes = [
        on + layer.leak * (1 - on - loose)
        for layer, (on, loose) in zip(network.layers, signs, strict=True)
    ]
    order = [index for index, neurons in enumerate(kept) if len(neurons)]

    def rows(index: int, neurons: Tensor) -> list[Tensor]:
        """Their biases and errors, and their coefficients on the input and the earlier layers."""
        seen = {}

        def through(earlier: int, a: Tensor) -> Tensor:
            seen[earlier] = a[:, kept[earlier]]
            return a * slopes[earlier]

        c = _picking(neurons, len(network.layers[index].bias))
        a, bias, error = network.up_to(index).pull(c, through)
        return [bias, error, a, *(seen[earlier] for earlier in order if earlier < index)]

    layers = []
    for index in order:
        parts = [rows(index, part) for part in kept[index].split(rows_at_once(network))]
        bias, error, *weights = map(torch.cat, zip(*parts, strict=True))
        terms = (Term(i, (Matrix(weight=w),)) for i, w in enumerate(weights) if not i or w.any())
        layers.append(Layer(tuple(terms), bias, network.layers[index].leak, error=error))
    return Bounded(Network(network.inputs, tuple(layers)), low[:, unsettled], high[:, unsettled])


def _picking(positions: Tensor, size: int) -> Tensor:
    rows = torch.zeros(len(positions), size, dtype=torch.float64)
    return rows.scatter_(1, positions[:, None], 1.0)
