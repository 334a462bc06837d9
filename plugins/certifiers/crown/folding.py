"""Folds a network into a zonotope, and narrows its neurons' ranges on the way."""

from collections.abc import Container

import torch
from torch import Tensor

from .activations.envelope import Band
from .dual import Dual
from .dual_ascent import PRODUCTS_IN_A_STEP, optimise
from .neuron_bounds import Bounded, picking, rows_at_once
from .regions import Region
from .zonotope import Forms, Stage, Zonotope

_MOST_ENTRIES = 30_000_000
"""Of a zonotope's rows, which with their copies take 24 bytes each."""
_VALUES_AT_ONCE = 2**19
_RATES = [0.4, 0.3, 0.2, 0.1]
"""Twice the steps gain a tenth more."""


def is_foldable(known: Bounded) -> bool:
    network, count = known.network, sum(_unstable(known))
    return (count + len(network.layers[-1].bias)) * (network.inputs + count / 2) <= _MOST_ENTRIES


def narrowing_costs(known: Bounded) -> list[int]:
    """For each layer: about how many multiplications it takes to narrow its ranges."""
    costs, earlier, generators = [], 0, known.network.inputs
    for count in _unstable(known):
        costs.append(2 * count * earlier * PRODUCTS_IN_A_STEP * (len(_RATES) + 1))
        earlier, generators = earlier + count * generators, generators + count
    return costs


def folded(known: Bounded, region: Region, narrowed: Container[int] = ()) -> Zonotope:
    """In the `narrowed` layers, each end of each range gets a dual bound of its own."""
    network, stages = known.network, list[Stage]()
    bands: dict[int, Band] = {}
    kept: dict[int, Tensor] = {}
    for index, (layer, envelope) in enumerate(zip(network.layers, known.envelopes, strict=True)):
        if layer.activation is None or envelope is None:
            continue
        neurons = envelope.unstable[0].nonzero()[:, 0]
        if len(neurons):
            forms = _forms(known, region, index, neurons, bands, kept)
            if stages and index in narrowed:
                low, high = envelope.low.clone(), envelope.high.clone()
                least, most = _ranges(Zonotope(region, tuple(stages), forms))
                low[0, neurons] = low[0, neurons].fmax(least)
                high[0, neurons] = high[0, neurons].fmin(most)
                envelope = layer.activation.envelope(low, high)
            unstable = envelope.unstable[0, neurons]
            neurons, forms = neurons[unstable], forms[unstable]
        bands[index], kept[index] = envelope.band, neurons
        if len(neurons):
            low, high, *band = (
                one[:, neurons] for one in (envelope.low, envelope.high, *envelope.band)
            )
            stages.append(Stage(forms, layer.activation, low, high, Band(*band)))
    last = len(network.layers) - 1
    outputs = _forms(known, region, last, torch.arange(len(network.layers[last].bias)), bands, kept)
    return Zonotope(region, tuple(stages), outputs)


def _unstable(known: Bounded) -> list[int]:
    return [0 if one is None else int(one.unstable.sum()) for one in known.envelopes]


def _forms(
    known: Bounded,
    region: Region,
    index: int,
    neurons: Tensor,
    bands: dict[int, Band],
    kept: dict[int, Tensor],
) -> Forms:
    """Those values of that layer. The `kept` neurons of earlier layers have generators."""
    network, middle = known.network.up_to(index), (region.low + region.high) / 2

    def some(part: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        columns, (lift, blur) = {}, middle.new_zeros(2, len(part))

        def through(earlier: int, a: Tensor) -> Tensor:
            band = bands[earlier]
            columns[earlier] = a[:, kept[earlier]]
            lift.addmv_(a, band.lift[0])
            # What is left of the other neurons' bends counts as an error.
            if (rest := band.spread[0].index_fill(0, kept[earlier], 0)).any():
                blur.addmv_(a.abs(), rest)
            return a * band.slope

        a, constant, error = network.pull(picking(part, len(network.layers[-1].bias)), through)
        rows = torch.cat([a, *(columns[earlier] for earlier in sorted(columns))], 1)
        return constant + lift + a @ middle, rows, error + blur

    parts = [some(part) for part in neurons.split(rows_at_once(network))]
    return Forms(*map(torch.cat, zip(*parts, strict=True)))


def _ranges(zonotope: Zonotope) -> tuple[Tensor, Tensor]:
    """Bounds on each of its outputs."""
    exact, single = Dual(zonotope, zonotope.low, zonotope.high), zonotope.single
    search = Dual(single, single.low, single.high)
    each = torch.eye(len(zonotope.outputs), dtype=torch.float64)
    found = []
    for c in torch.cat([each, -each]).split(max(4, _VALUES_AT_ONCE // len(zonotope.radius))):
        variables = optimise(search, c.float(), search.initial(c.float()), _RATES).variables
        found.append(exact.bound(c, variables.double())[0])
    least, most = torch.cat(found).chunk(2)
    return least, -most
