"""Narrows a branch's neuron bounds to the inputs where it may still hold an evasion.

A bound that falls short of a proof by `room` still shows that any evasion lies near the point
that attains it. Narrower neurons give a better bound, and that leaves less room.
"""

import torch
from torch import Tensor

from .network import Network
from .regions import Least, Region
from .relaxation import Lines

_VALUES_AT_ONCE = 2**18


def tighten(
    network: Network, region: Region, low: Tensor, high: Tensor, least: Least, room: Tensor
) -> tuple[Tensor, Tensor]:
    """New `low` and `high`, [N, neurons]. The network must be `folded`."""
    low, high = low.clone(), high.clone()
    size = max(1, _VALUES_AT_ONCE // (network.inputs * max(1, *network.widths)))
    for start in range(0, len(room), size):
        part = slice(start, start + size)
        own = Least(*(field[part] for field in least))
        _tighten(network, region, low[part], high[part], own, room[part])
    return low, high


def _tighten(
    network: Network, region: Region, lows: Tensor, highs: Tensor, least: Least, room: Tensor
) -> None:
    # Each value is middle + rows·(x − point) ± blur: a ReLU lies between two parallel lines.
    middles, earlier = [least.point], list[tuple[Tensor, Tensor, Tensor]]()
    bounds = zip(lows.split(network.widths, 1), highs.split(network.widths, 1), strict=True)
    for layer, (low, high) in zip(network.layers[:-1], bounds, strict=False):
        middle = layer.before_activation(middles)
        rows, blur = layer.terms[0].maps[0].weight[None], torch.zeros_like(middle)
        blur = blur if layer.error is None else blur + layer.error
        for source, (matrix,) in layer.terms[1:]:
            slope, their_rows, their_blur = earlier[source - 1]
            rows = ((matrix.weight * slope[:, None]) @ their_rows.squeeze(0)).add_(rows)
            blur = blur.addmm(their_blur, matrix.weight.abs().T)
        fall, rise = region.ranges(rows, least, room)
        low.copy_(torch.fmax(low, middle - fall - blur))
        high.copy_(torch.fmin(high, middle + rise + blur))
        lines = Lines.between(low, high)
        slope = layer.leak + (1 - layer.leak) * lines.chord
        lift = (1 - layer.leak) * lines.offset / 2
        middles.append(slope * middle + lift)
        earlier.append((slope, rows, slope.abs() * blur + lift.abs()))
