"""Finds the stand-ins that tell an attack something that the system's own gradient does not."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...data.domain import Domain
from .candidates import candidates, hard_operations
from .hard_choices import find_hard_choices, piece_of
from .responses import Response, response_of
from .routes import Route
from .soft_operations import ORDERINGS, SHARPNESSES
from .stand_in import StandIn

_NOISE_DRAWS = 4
_SMOOTHING_DRAWS = 5
_JITTER = 0.5
_LARGE_INPUT = 4096
_FIRST_LOOK = 2
"""Inputs of that size, on which a plain network shows that it is one."""


class Discovery(NamedTuple):
    views: tuple[StandIn, ...]
    unreached: str = ""
    """A sentence on the hard steps that no view gets past, if there are any."""


def find_stand_ins(
    plain: StandIn, x: Tensor, y: Tensor, domain: Domain, *, randomised: bool, suspect: bool
) -> Discovery:
    """`plain` has no stand-in switched on. `suspect` says that the probe distrusts its gradient."""
    # Also off the data and towards another class, since a defence may leave clean inputs alone.
    nudge = 0.02 * torch.arange(x[0].numel(), device=x.device).sin().view_as(x[0])
    x = torch.cat([x[::2], domain.clip(x.lerp(x.roll(1, 0), 0.4)[1::2] + nudge * domain.width(x))])
    y = torch.cat([y[::2], y[1::2]])
    plain = replace(plain, piece=piece_of(plain, x))
    if x[0].numel() > _LARGE_INPUT and len(x) > _FIRST_LOOK and not (randomised or suspect):
        ends = torch.linspace(0, len(x) - 1, _FIRST_LOOK, device=x.device).long()
        first = _discover(plain, x[ends], y[ends], randomised, suspect)
        if not any(first):
            return first
    return _discover(plain, x, y, randomised, suspect)


def own_gradient(plain: StandIn, x: Tensor, y: Tensor) -> tuple[StandIn, ...]:
    """The system as it is, if it has any gradient."""
    own = response_of(plain, x, y)
    return (plain.adding("", "its own gradient"),) if own and own.has_slope else ()


def following(plain: StandIn, surrogate: nn.Module) -> StandIn:
    return plain.adding("", "the surrogate's gradient", module=surrogate)


def _discover(plain: StandIn, x: Tensor, y: Tensor, randomised: bool, suspect: bool) -> Discovery:
    own = response_of(plain, x, y)
    seen, start = [own] if own else [], plain
    if own and not own.finite:
        start = plain.adding("Some derivatives are not finite.", "0 for those", finite=True)
    found = _informative((one for one in candidates(start, x) if one is not plain), seen, x, y)
    found.sort(key=lambda view: -len(view.remedies))  # the most complete is tried first
    # No one width suits all steps: a wide one sees far, and a narrow one sees the nearest jump.
    soft = next((view for view in found if view.soft and not view.relaxed), None)
    if soft is not None:
        sharper = [replace(soft, sharpness=one, spare=True) for one in SHARPNESSES[1:]]
        found += _informative(sharper, seen, x, y)
    complete = next((view for view in found if not (view.relaxed or view.tap)), start)
    routes, covered, unreached = find_hard_choices(complete, x)
    usable = bool(own and own.has_slope)
    if own and usable and covered:
        found = _beside_routes(found, covered, own, x, y)

    sentence = unreached if usable or found else ""  # or the lack of any gradient says it all
    if randomised:
        found += [replace(plain, differentiable=usable)] if usable or not found else []
        averaged = ("Its answers are random.", "the mean over its noise")
        views = (view.adding(*averaged, draws=_NOISE_DRAWS) for view in found + routes)
        return Discovery(tuple(views), sentence)
    rough = suspect or any(view.soft and not view.spare for view in found)
    if (found or usable) and (rough or hard_operations(plain, x).keys() & ORDERINGS):
        smoothed = ("", "the mean gradient round each input")
        base = plain if usable and not suspect else (found or [plain])[0]
        found.append(base.adding(*smoothed, draws=_SMOOTHING_DRAWS, jitter=_JITTER))
    return Discovery((*found, *routes), sentence)


def _informative(
    views: Iterable[StandIn], seen: list[Response], x: Tensor, y: Tensor
) -> list[StandIn]:
    """Those that have a gradient, and respond like none in `seen`, which they join."""
    kept = []
    for view in views:
        response = response_of(view, x, y)
        has_gradient = response and any(gradient.any() for gradient in response.gradients)
        if response and has_gradient and not any(map(response.like, seen)):
            kept.append(replace(view, same_scores=any(map(response.has_values_of, seen))))
            seen.append(response)
    return kept


def _beside_routes(
    views: list[StandIn], routed: Route, own: Response, x: Tensor, y: Tensor
) -> list[StandIn]:
    """A view that only softens choices which are attacked anyway is a spare one."""

    def adds_nothing(view: StandIn) -> bool:
        # Several taps are the routes' own scores. One alone may undo what follows them.
        tap = view.tap if len(view.tap) == 1 else ()
        response = response_of(replace(view, route=routed, tap=tap), x, y)
        return response is not None and response.like(own)

    kept = []
    for view in views:
        if not adds_nothing(view):
            kept.append(view)
        elif not view.spare:  # one sharpness of it is enough
            kept.append(replace(view, spare=True))
    return kept
