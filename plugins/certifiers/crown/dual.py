"""Lower bounds on c·outputs of a zonotope, valid for any values of the dual variables.

As in α,β-CROWN (Wang et al. 2021), α chooses each neuron's line, and β are Lagrange multipliers on
its range. *Cuts* tighten that. With an anchor p, each |z − z(p)| has a bound that is linear in the
generators. So a neuron's bound may have a kink at z(p), and touch the activation there. That is
a part of the convex hull of a neuron with all its inputs (Anderson et al. 2020), at the price of
one more product with each matrix.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .activations.envelope import Plane
from .anchors import Anchor
from .regions import Least
from .zonotope import Zonotope

_FIRST_ANCHOR = 0.5
"""How far it starts towards the point that is worst for the linear part."""


class Variables(NamedTuple):
    """Views of one tensor [N, ...]. The last two are empty without cuts."""

    alpha: Tensor
    beta_low: Tensor
    beta_high: Tensor
    share: Tensor
    """Of each neuron's bound that has the kink."""
    q: Tensor
    """[N, generators]: chooses the anchor."""


class Substituted(NamedTuple):
    """What back-substitution gives."""

    a: Tensor
    """[N, inputs]"""
    weight: Tensor
    """[N, neurons]: the coefficient of each residual."""
    plane: Plane
    """The lower or the upper one, by the sign of that coefficient."""
    paid: Tensor
    """[N, generators]: the coefficient of each one's distance from the anchor, negated."""


class Dual:
    """N problems on one zonotope. `low` and `high` [N or 1, neurons] are each one's ranges."""

    def __init__(self, zonotope: Zonotope, low: Tensor, high: Tensor) -> None:
        self.zonotope, self.envelope = zonotope, zonotope.envelope(low, high)
        self.limits = self.envelope.limits
        zero, anchors = low.new_zeros(low.shape[1]), zonotope.anchors
        share, limit = (zero[:0], zero[:0]) if anchors is None else (zero, anchors.limit)
        self.floor = torch.cat([zero, zero, zero, share, -limit])
        self.top = torch.cat([zero + 1, zero + torch.inf, zero + torch.inf, share + 1, limit])
        self._widths = [len(one) for one in (zero, zero, zero, share, limit)]

    def parts(self, variables: Tensor) -> Variables:
        return Variables(*variables.split(self._widths, 1))

    def initial(self, c: Tensor) -> Tensor:
        """[N, ...]: the variables to start from."""
        zonotope, found = self.zonotope, c.new_zeros(len(c), len(self.top))
        parts = self.parts(found)
        parts.alpha.copy_(self.envelope.initial_alpha)
        parts.share.fill_(1)
        if zonotope.anchors is not None:
            a = c @ zonotope.outputs.rows[:, : zonotope.inputs]
            parts.q[:, : zonotope.inputs] = _FIRST_ANCHOR * zonotope.anchors.towards(-a)
        return found

    def bound(self, c: Tensor, variables: Tensor) -> tuple[Tensor, Least]:
        """[N]: the lower bounds, and the minima of their linear parts."""
        zonotope, outputs = self.zonotope, self.zonotope.outputs
        parts = self.parts(variables.clamp(self.floor, self.top))
        anchor = None if zonotope.anchors is None else zonotope.anchors.of(parts.q)
        anchor_z = self.z_at(anchor)
        planes = self.envelope.planes(parts.alpha, parts.share, anchor_z)
        a, weight, plane, paid = self.substitute(c @ outputs.rows, parts, planes, anchor)
        slope, kink = weight * plane.slope, -weight * plane.kink
        on_z = slope - weight * zonotope.band.slope + parts.beta_high - parts.beta_low
        neurons = (
            self.envelope.least(weight, slope, kink, anchor_z)
            - weight * zonotope.band.lift
            + parts.beta_low * self.limits.low
            - parts.beta_high * self.limits.high
            + on_z * zonotope.centre
            - (on_z.abs() + kink) * zonotope.error
        )
        constant = c @ outputs.centre - c.abs() @ outputs.error + neurons.sum(1)
        if anchor is not None:
            constant -= (paid * anchor.base).sum(1)
        least = zonotope.region.least(a)
        return constant + least.value - a @ zonotope.middle, least

    def z_at(self, anchor: Anchor | None) -> Tensor | None:
        """[N, neurons]"""
        if anchor is None:
            return None
        return torch.cat([stage.z.at(anchor.point.detach()) for stage in self.zonotope.stages], 1)

    def substitute(
        self, start: Tensor, parts: Variables, planes: tuple[Plane, Plane], anchor: Anchor | None
    ) -> Substituted:
        """From coefficients on all the generators to coefficients on the inputs alone."""
        zonotope, inputs = self.zonotope, self.zonotope.inputs
        lower, chosen = (
            torch.stack([one.detach().expand_as(parts.alpha) for one in plane]) for plane in planes
        )
        a, paid, beta = start.clone(), torch.zeros_like(start), parts.beta_high - parts.beta_low
        for stage, place in reversed(list(zip(zonotope.stages, zonotope.places, strict=True))):
            neurons, own, earlier = place
            weight = a[:, own]
            if anchor is not None:
                weight.addcmul_(paid[:, own], anchor.pull[:, own])
            slope, _, kink = chosen[..., neurons].lerp_(lower[..., neurons], weight.sign().relu_())
            on_z = torch.addcmul(beta[:, neurons], weight, slope - stage.band.slope)
            a[:, earlier].addmm_(on_z, stage.z.rows)
            if anchor is not None:
                paid[:, earlier].addmm_(weight * kink, zonotope.sizes[stage], alpha=-1)
        on_x = a[:, :inputs]
        if anchor is not None:
            on_x = on_x.addcmul(paid[:, :inputs], anchor.pull[:, :inputs])
        return Substituted(on_x, a[:, inputs:], Plane(*chosen), paid)
