"""Finds the stand-ins that tell an attack something that the system's own gradient does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from ...data.domain import Domain
from ...errors import BenchError, describe
from ...runtime.memory import suppress_unless_out_of_memory
from ...runtime.seeding import seeded
from ...search.target import gradient_or_zeros
from ..dequantised import float_copy
from .identity import blocking_layers, fitted_filter, own_stand_in
from .soft_operations import CHOICES, STEPS
from .stand_in import StandIn

_NOISE_DRAWS = 4
_SMOOTHING_DRAWS = 5
_JITTER = 0.5
_SAME_DIRECTION = 0.98
_MOST_TAPPED = 1000


@dataclass(frozen=True)
class _Response:
    """What an attack sees through a view: [B, 2] of wrongness and margin, and their gradients."""

    values: Tensor
    gradients: list[Tensor]
    finite: bool
    """Whether the gradients held no NaN or infinity, which they now have as 0."""

    def like(self, other: "_Response") -> bool:
        same_values = all(map(_proportional, self.values.T, other.values.T))
        return same_values and all(map(_aligned, self.gradients, other.gradients))


def find_stand_ins(
    plain: StandIn, x: Tensor, y: Tensor, domain: Domain, *, randomised: bool, suspect: bool
) -> tuple[StandIn, ...]:
    """`plain` has no stand-in switched on. `suspect` says that the probe distrusts its gradient."""
    # Also off the data and towards another class, since a defence may leave clean inputs alone.
    nudge = 0.02 * torch.arange(x[0].numel(), device=x.device).sin().view_as(x[0])
    x = torch.cat([x[::2], domain.clip(x.lerp(x.roll(1, 0), 0.4)[1::2] + nudge * domain.width(x))])
    y = torch.cat([y[::2], y[1::2]])
    own = _response(plain, x, y)
    found, seen = [], [own] if own else []
    start = plain
    if own and not own.finite:
        start = _with(plain, "Some derivatives are not finite.", "0 for those", finite=True)
    for candidate in _candidates(start, x):
        response = _response(candidate, x, y)
        informative = response and any(gradient.any() for gradient in response.gradients)
        if response and informative and not any(map(response.like, seen)):
            found.append(candidate)
            seen.append(response)
    found.sort(key=lambda view: -len(view.remedies))  # the most complete is tried first
    usable = bool(own and own.gradients[0].any())
    if randomised:
        everything = (
            [*found, replace(plain, differentiable=usable)] if usable or not found else found
        )
        averaged = ("Its answers are random.", "the mean over its noise")
        return tuple(_with(view, *averaged, draws=_NOISE_DRAWS) for view in everything)
    rough = suspect or any(view.soft for view in found) or _met(plain, x).keys() & CHOICES
    if (found or usable) and rough:
        smoothed = ("", "the mean gradient round each input")
        base = plain if usable and not suspect else (found or [plain])[0]
        found.append(_with(base, *smoothed, draws=_SMOOTHING_DRAWS, jitter=_JITTER))
    return tuple(found)


def own_gradient(plain: StandIn, x: Tensor, y: Tensor) -> tuple[StandIn, ...]:
    """The system as it is, if it has any gradient."""
    own = _response(plain, x, y)
    return (_with(plain, "", "its own gradient"),) if own and own.gradients[0].any() else ()


def following(plain: StandIn, surrogate: nn.Module) -> StandIn:
    return _with(plain, "", "the surrogate's gradient", module=surrogate)


def _with(view: StandIn, cause: str, remedy: str, **changes: object) -> StandIn:
    causes, remedies = (*view.causes, *filter(None, [cause])), (*view.remedies, remedy)
    return replace(view, causes=causes, remedies=remedies, **changes)  # type: ignore[arg-type]


def _candidates(plain: StandIn, x: Tensor) -> Iterator[StandIn]:
    """The simplest first, so that of two with one effect the simpler one is kept."""
    bases = [plain]
    if (copy := float_copy(plain.judged)) is not None:
        bases.append(_with(plain, "Its layers are quantised.", "a float copy", module=copy))
    for base in bases:
        for view in _repairs(base, x):
            tap = _tappable(view, x)
            cause = "Its scores are changed after the last linear layer."
            yield view
            if tap:
                yield _with(view, cause, "the logits before that", tap=tap)


def _repairs(base: StandIn, x: Tensor) -> Iterator[StandIn]:
    module = base.followed
    yield base
    if given := tuple(name for name, layer in module.named_modules() if own_stand_in(layer)):
        base = _with(base, f"{_named(given)} has a stand_in_forward.", "that method", layers=given)
        if base.module is base.judged:
            _check_own(base, x)
        yield from (base, replace(base, relaxed=True))
    inputs, filters = dict[str, Tensor](), {}
    with _attempt(x):
        inputs = {k: v for k, v in blocking_layers(module, x[:8]).items() if k not in given}
        images = {name: seen for name, seen in inputs.items() if seen.ndim == 4}
        filters = {name: fitted_filter(module.get_submodule(name), images[name]) for name in images}
    cause = f"{_named((*inputs,))} passes no gradient." if inputs else "It preprocesses its input."
    layers = (*given, *inputs)
    bypasses = [base, _with(base, cause, "an identity in its place", identity=True, layers=layers)]
    if filters:
        bypasses += [_with(base, cause, "a filter fitted to it", layers=layers, filters=filters)]
    met = _met(base, x)
    for soft, view in product((False, True) if met else (False,), bypasses):
        if view.filters and met and not soft:
            continue  # unlike the identity, a filter leaves inline steps as they are
        if soft:
            view = _with(view, f"It uses {', '.join(met)}.", "soft forms of those", soft=True)
        if view is not base:
            yield view
        if soft and met.keys() & STEPS:
            yield replace(view, relaxed=True)


def _named(layers: tuple[str, ...]) -> str:
    """By the user's own names, without those of the host's wrappers."""
    own = [name.rpartition("network.")[2].removeprefix("module.") for name in layers]
    shown = ["The model" if name in ("", "network", "module") else f"`{name}`" for name in own]
    return shown[0] + (f" (and {len(shown) - 1} more)" if shown[1:] else "")


def _check_own(view: StandIn, x: Tensor) -> None:
    try:
        with torch.enable_grad():
            view(x.clone().requires_grad_())
    except Exception as error:
        raise BenchError(
            f"its stand_in_forward fails ({describe(error)}). It must take and return what "
            "forward does"
        ) from error


def _met(base: StandIn, x: Tensor) -> dict[str, None]:
    with _attempt(x):
        return replace(base, soft=True).traced(x.clone().requires_grad_())[2].met
    return {}


def _tappable(view: StandIn, x: Tensor) -> tuple[int, ...]:
    with _attempt(x):
        output, tap, _ = replace(view, tap=(0,)).traced(x.clone().requires_grad_())
        tap.found = [view.labels.of_main(logits) for logits in tap.found[:_MOST_TAPPED]]
        places = tap.agreeing(view.labels.of_main(output.scores), view.labels.exclusive)
        if places or not tap.found or view.relaxed:
            return places
        with torch.no_grad():  # as for the judge: a model may answer otherwise under autograd
            scores = view.followed(x).scores
        return tap.agreeing(view.labels.of_main(scores), view.labels.exclusive)
    return ()


def _response(view: StandIn, x: Tensor, y: Tensor) -> _Response | None:
    with _attempt(x):
        x = x.clone().requires_grad_()
        scores, margin = view(x).output
        values = [view.labels.wrongness(scores, y), *([] if margin is None else [margin])]
        gradients = [gradient_or_zeros(value, x, keep=True).flatten(1) for value in values]
        return _Response(
            torch.stack(values, 1).detach(),
            [gradient.nan_to_num(0, 0, 0) for gradient in gradients],
            finite=all(gradient.isfinite().all() for gradient in gradients),
        )
    return None


@contextmanager
def _attempt(x: Tensor) -> Iterator[None]:
    """Runs a candidate on the same noise as the others, and drops it if it fails.

    The system itself has passed the probe by now, so an error here comes from the stand-in.
    """
    with suppress_unless_out_of_memory(Exception), seeded(0, x.device), torch.enable_grad():
        yield


def _proportional(one: Tensor, other: Tensor) -> bool:
    one, other = (values / values.abs().max().clamp_min(1e-30) for values in (one, other))
    return torch.allclose(one, other, atol=1e-3)


def _aligned(one: Tensor, other: Tensor) -> bool:
    one, other = (g / g.abs().amax(1, keepdim=True).clamp_min(1e-37) for g in (one, other))
    both_flat = ~one.any(1) & ~other.any(1)
    return bool(cosine_similarity(one, other).masked_fill(both_flat, 1).mean() > _SAME_DIRECTION)
