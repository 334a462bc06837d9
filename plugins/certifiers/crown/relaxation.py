"""Lower bounds on c·outputs, with each ReLU between two lines (β-CROWN, Wang et al. 2021).

An unstable neuron lies below its chord and above a line through 0 of slope α in [0, 1]. A stable
one is linear, and has a Lagrange multiplier β ≥ 0 on its sign. `alpha_beta` holds each neuron's
α or β. Any values give a valid bound, so they may be optimised in float32.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from .network import LinearBound, Network
from .regions import Least, Region

_MULTIPLIER_STEP = 3.0
_MOMENTUM = 0.7


class Lines(NamedTuple):
    """The linear relaxation of the ReLUs. Each field is [N or 1, neurons]."""

    open: Tensor
    """1 where the neuron is unstable, else 0."""
    sign: Tensor
    """The sign of a stable neuron, else 0."""
    on: Tensor
    """1 where the neuron is always active, else 0."""
    chord: Tensor
    """relu(z) ≤ chord·z + offset."""
    offset: Tensor

    @staticmethod
    def between(low: Tensor, high: Tensor) -> "Lines":
        below, above = (-low).relu(), high.relu()
        off_side = below.sign()
        unsettled, on = off_side * above.sign(), 1 - off_side
        chord = torch.addcdiv(on, above * unsettled, above + below + on)
        return Lines(unsettled, 2 * on + unsettled - 1, on, chord, chord * below)


class _Pass(NamedTuple):
    """A layer's coefficients by their sign, and the slope of its lower line."""

    positive: Tensor
    negative: Tensor
    slope: Tensor


def initial_alpha(low: Tensor, high: Tensor) -> Tensor:
    """CROWN's initial α (Zhang et al. 2018): 1 where most of the range is above 0."""
    return ((low < 0) & (high > -low)).to(low.dtype)


class Relaxation:
    """N problems on one network and region, each with its own neuron bounds `low` and `high`."""

    def __init__(self, network: Network, region: Region, low: Tensor, high: Tensor) -> None:
        self.network, self.region = network, region
        self.lines = Lines.between(low, high)
        parts = (part.split(network.widths, 1) for part in self.lines)
        self._layers = [Lines(*layer) for layer in zip(*parts, strict=True)]
        self._top = torch.add(self.lines.open, self.lines.sign.abs(), alpha=1e30)
        self._tape: dict[int, _Pass] = {}

    def bound(self, c: Tensor, alpha_beta: Tensor) -> tuple[Tensor, Least]:
        """[N]: the lower bounds, and the minima of their linear parts."""
        a, constant, error = self._substitute(c, alpha_beta.relu().clamp_max_(self._top))
        for index, (_, negative, _) in self._tape.items():
            constant = constant + (negative * self._layers[index].offset).sum(1)
        least = self.region.least(a)
        return constant - error + least.value, least

    def weights(self) -> Tensor:
        """[N, neurons]: the ReLUs' coefficients in the last pass."""
        if not self._tape:
            return self.lines.open
        return self._joined(lambda index: self._tape[index].positive + self._tape[index].negative)

    def _relaxed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The neurons' z and the outputs, with each ReLU replaced by its line of the last pass."""
        seen = {}

        def through(index: int, z: Tensor) -> Tensor:
            lines, (positive, _, slope), seen[index] = self._layers[index], self._tape[index], z
            h = torch.addcmul(lines.offset, lines.chord, z).lerp_(slope * z, positive.sign())
            leak = self.network.layers[index].leak
            return h.lerp_(z, leak) if leak else h

        outputs = self.network.push(x, through)
        return self._joined(seen.__getitem__) if seen else x[:, :0], outputs

    def optimise(
        self,
        c: Tensor,
        alpha_beta: Tensor,
        rates: Sequence[Tensor | float],
        next_c: Callable[[Tensor, Tensor | float], Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """α and β after an Adam step at each rate, and the mean of the steps' minimisers.

        `next_c` may move c, given its gradient.
        """
        lines, opposed, points = self.lines, -self.lines.sign, []
        for step, rate in enumerate(rates, 1):
            # The gradient of a dual bound is the point that attains it, so no autograd is needed.
            points.append(self.region.point(self._substitute(c, alpha_beta).a))
            z, outputs = self._relaxed(points[-1])
            c = c if next_c is None else next_c(outputs, rate)
            if not self._tape:
                continue
            positive = self._joined(lambda index: self._tape[index].positive)
            gradient = z.mul_(torch.addcmul(opposed, positive, lines.open))
            if step == 1:
                mean, square = gradient.clone(), gradient.square().add_(1e-20)
                # A multiplier is in the units of its layer's coefficients.
                usual = self._joined(lambda index: _usual(self._tape[index]))
                unit = torch.addcmul(lines.open, usual, lines.sign.abs(), value=_MULTIPLIER_STEP)
            else:
                mean.lerp_(gradient, (1 - _MOMENTUM) / (1 - _MOMENTUM**step))
                square.lerp_(gradient.square_(), 1 / step)
            alpha_beta = torch.addcmul(alpha_beta, square.rsqrt().mul_(mean), unit * rate)
            alpha_beta = alpha_beta.clamp_min_(0).clamp_max_(self._top)
        return alpha_beta, reduce(torch.add, points) / len(points)

    def _substitute(self, c: Tensor, alpha_beta: Tensor) -> LinearBound:
        layers = alpha_beta.split(self.network.widths, 1)

        def through(index: int, a: Tensor) -> Tensor:
            lines, parameter, leak = (
                self._layers[index],
                layers[index],
                self.network.layers[index].leak,
            )
            bent = a * (1 - leak) if leak else a
            positive, negative = bent.relu(), bent.clamp_max(0)
            slope = torch.addcmul(lines.on, parameter, lines.open)
            self._tape[index] = _Pass(positive, negative, slope)
            g = (positive * slope).addcmul_(negative, lines.chord)
            g.addcmul_(parameter, lines.sign, value=-1)
            return g.add_(a, alpha=leak) if leak else g

        return self.network.pull(c, through)

    def _joined(self, of_layer: Callable[[int], Tensor]) -> Tensor:
        return torch.cat([of_layer(index) for index in sorted(self._tape)], 1)


def _usual(last: _Pass) -> Tensor:
    return (last.positive - last.negative).mean(1, keepdim=True).expand_as(last.positive)
