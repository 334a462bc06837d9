"""Optimises a dual bound's variables with Adam. It only guides the search, so float32 will do."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .anchors import Anchor
from .dual import Dual, Substituted, Variables

PRODUCTS_IN_A_STEP = 6
"""With each of the zonotope's matrices."""
_MULTIPLIER_STEP = 1.5
"""As a multiple of the mean weighted slope of the multiplier's stage."""
_FOLLOWING_STEP = 3.0
"""The same where c moves too, and the multipliers have to keep up with it."""
_MOMENTUM = 0.7

Rate = Tensor | float


class Optimum(NamedTuple):
    variables: Tensor
    point: Tensor
    """About the relaxed problem's optimum: a mean, since one bound's minimiser is only a corner."""
    weight: Tensor
    """[N, neurons]: the activations' coefficients in the last bound."""


@torch.no_grad()
def optimise(
    dual: Dual,
    c: Tensor,
    variables: Tensor,
    rates: Sequence[Rate],
    next_c: Callable[[Tensor, Rate], Tensor] | None = None,
) -> Optimum:
    """A step at each rate. `next_c` may move c, given its gradient."""
    zonotope, outputs = dual.zonotope, dual.zonotope.outputs
    start, total = c @ outputs.rows, c.new_zeros(len(c), zonotope.inputs)
    for step, rate in enumerate(rates, 1):
        gradient, weight, generators = _gradient(dual, start, dual.parts(variables))
        total += generators[:, : zonotope.inputs]
        if next_c is not None:
            start = next_c(outputs.at(generators), rate) @ outputs.rows
        if step == 1:
            mean, square = gradient.clone(), gradient.square().add_(1e-20)
            unit = _units(dual, weight, _MULTIPLIER_STEP if next_c is None else _FOLLOWING_STEP)
        else:
            mean.lerp_(gradient, (1 - _MOMENTUM) / (1 - _MOMENTUM**step))
            square.lerp_(gradient.square_(), 1 / step)
        variables = torch.addcmul(variables, square.rsqrt().mul_(mean), unit * rate)
        variables = variables.clamp_min_(dual.floor).clamp_max_(dual.top)
    return Optimum(variables.nan_to_num(0, 0, 0), total / len(rates) + zonotope.middle, weight)


def _gradient(dual: Dual, start: Tensor, parts: Variables) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient, the activations' coefficients, and the generators at the bound's minimiser.

    The gradient is the Lagrangian's at that point, so autograd is needed only within each neuron.
    """
    zonotope, anchors = dual.zonotope, dual.zonotope.anchors
    alpha, share, q = (one.detach().requires_grad_() for one in (parts.alpha, parts.share, parts.q))
    with torch.enable_grad():
        anchor = None if anchors is None else anchors.of(q)
        anchor_z = dual.z_at(anchor)
        anchor_z = None if anchor_z is None else anchor_z.requires_grad_()
        planes = dual.envelope.planes(alpha, share, anchor_z)
    last = dual.substitute(start, parts, planes, anchor)
    generators, z, distance = _minimiser(dual, last, anchor)
    terms = []
    for plane, weight in zip(planes, (last.weight.relu(), last.weight.clamp_max(0)), strict=True):
        terms += [
            (plane.slope, weight * z),
            (plane.offset, weight),
            (plane.kink, weight * distance),
        ]
    betas = [dual.limits.low - z, z - dual.limits.high]
    if anchor is None or anchor_z is None:
        return torch.cat([*_derivatives(terms, alpha), *betas], 1), last.weight, generators
    by_alpha, by_share, by_z = _derivatives(terms, alpha, share, anchor_z)
    by_point = torch.zeros_like(generators)
    for stage, place in zip(zonotope.stages, zonotope.places, strict=True):
        by_point[:, place.earlier].addmm_(by_z[:, place.neurons], stage.z.rows)
    terms = list(zip(anchor, (by_point, last.paid * generators, -last.paid), strict=True))
    gradient = torch.cat([by_alpha, *betas, by_share, *_derivatives(terms, q)], 1)
    return gradient, last.weight, generators


def _derivatives(terms: list[tuple[Tensor, Tensor]], *variables: Tensor) -> tuple[Tensor, ...]:
    """Of the sum of values times their constant factors."""
    values, factors = zip(*(term for term in terms if term[0].requires_grad), strict=True)
    return torch.autograd.grad(values, variables, factors)


def _minimiser(
    dual: Dual, last: Substituted, anchor: Anchor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The generators, the neurons' z, and the bounds on their distances from the anchor's."""
    zonotope, band = dual.zonotope, dual.zonotope.band
    generators, away = torch.empty_like(last.paid), torch.empty_like(last.paid)
    z, distance = torch.empty_like(last.weight), torch.zeros_like(last.weight)
    slope, offset = last.plane.slope - band.slope, last.plane.offset - band.lift
    newest = slice(0, zonotope.inputs)
    generators[:, newest] = zonotope.region.point(last.a) - zonotope.middle
    for stage, (neurons, own, earlier) in zip(zonotope.stages, zonotope.places, strict=True):
        z[:, neurons] = its_z = stage.z.at(generators)
        residual = torch.addcmul(offset[:, neurons], slope[:, neurons], its_z)
        if anchor is not None:
            base, pull = anchor.base[..., newest], anchor.pull[:, newest]
            away[:, newest] = torch.addcmul(base, pull, generators[:, newest], value=-1)
            distance[:, neurons] = its_distance = away[:, earlier] @ zonotope.sizes[stage].T
            residual.addcmul_(last.plane.kink[:, neurons], its_distance)
        generators[:, own], newest = residual, own
    return generators, z, distance


def _units(dual: Dual, weight: Tensor, multiplier_step: float) -> Tensor:
    """The size of each variable's step. A multiplier is in the units of its stage's slopes."""
    zonotope, unit = dual.zonotope, weight.new_ones(len(weight), len(dual.top))
    low, high, holds_low, holds_high, steepness = dual.limits
    parts, usual = dual.parts(unit), weight.abs() * steepness
    for stage in usual.split(zonotope.widths, 1) if zonotope.stages else ():
        stage.copy_(multiplier_step * stage.mean(1, keepdim=True))
    # The first ranges follow from the relaxation, so only an end that has moved needs one.
    parts.beta_low.copy_(usual * (holds_low & (low > zonotope.low)))
    parts.beta_high.copy_(usual * (holds_high & (high < zonotope.high)))
    return unit
