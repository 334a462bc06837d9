"""Narrows a branch's neuron bounds to the inputs where it may still hold an evasion.

A bound that falls short of a proof by `room` still shows that any evasion lies near the point
that attains it. Narrower neurons give a better bound, and that leaves less room.
"""

import torch
from torch import Tensor

from .regions import Least
from .zonotope import Zonotope

_VALUES_AT_ONCE = 2**18


def tightening_cost(zonotope: Zonotope) -> int:
    """For one branch, in multiplications. A value costs as much as a hundred of them."""
    neurons = sum(zonotope.widths)
    return neurons * zonotope.inputs * (100 + neurons // 2)


def implied(zonotope: Zonotope, low: Tensor, high: Tensor, split: Tensor) -> tuple[Tensor, Tensor]:
    """New `low` and `high`, from the range of each branch's neuron `split` [N, 1].

    Every z is a multiple of that neuron's, plus a rest. With few inputs, many rests are small.
    """
    neurons, which = split[:, 0].unique(return_inverse=True)
    spans, centre, error = zonotope.spans, zonotope.centre, zonotope.error
    factors = spans[neurons] @ spans.T / spans[neurons].square().sum(1, True).clamp_min(1e-200)
    rests = [
        torch.addr(spans, factor, spans[neuron], alpha=-1).abs_().sum(1)
        for neuron, factor in zip(neurons, factors, strict=True)
    ]
    factor, rest = factors[which], torch.stack(rests)[which]
    bottom, top = low.gather(1, split), high.gather(1, split)
    middle = centre + factor * ((bottom + top) / 2 - centre[0, split])
    reach = rest + error + factor.abs() * ((top - bottom) / 2 + error[0, split])
    return low.fmax(middle - reach), high.fmin(middle + reach)


def tighten(
    zonotope: Zonotope, low: Tensor, high: Tensor, least: Least, room: Tensor
) -> tuple[Tensor, Tensor]:
    """New `low` and `high`, [N, neurons]."""
    low, high = low.clone(), high.clone()
    size = max(1, _VALUES_AT_ONCE // (zonotope.inputs * max([1, *zonotope.widths])))
    for start in range(0, len(room), size):
        part = slice(start, start + size)
        own = Least(*(field[part] for field in least))
        _tighten(zonotope, low[part], high[part], own, room[part])
    return low, high


def _tighten(zonotope: Zonotope, lows: Tensor, highs: Tensor, least: Least, room: Tensor) -> None:
    # Each value is middle + rows·(x − point) ± blur, with each activation in its branch's band.
    middles, earlier = least.point - zonotope.middle, list[tuple[Tensor, Tensor, Tensor]]()
    ranges = zip(lows.split(zonotope.widths, 1), highs.split(zonotope.widths, 1), strict=True)
    for stage, (low, high) in zip(zonotope.stages, ranges, strict=True):
        middle = stage.z.at(middles)
        rows, *blocks = stage.z.rows.split([zonotope.inputs, *zonotope.widths[: len(earlier)]], 1)
        rows, blur = rows[None], stage.z.error.expand_as(middle)
        for block, (slope, their_rows, their_blur) in zip(blocks, earlier, strict=True):
            rows = ((block * slope[:, None]) @ their_rows.squeeze(0)).add_(rows)
            blur = blur.addmm(their_blur, block.abs().T)
        fall, rise = zonotope.region.ranges(rows, least, room)
        low.copy_(torch.fmax(low, middle - fall - blur))
        high.copy_(torch.fmin(high, middle + rise + blur))
        # Ranges that have crossed are of a branch that is dropped.
        band = stage.activation.envelope(low.minimum(high), high.maximum(low)).band
        slope = band.slope - stage.band.slope
        middles = torch.cat([middles, slope * middle + band.lift - stage.band.lift], 1)
        earlier.append((slope, rows, slope.abs() * blur + band.spread))
