"""An opaque model, with the gradient of a torch module that computes the same."""

import torch
from torch import Tensor, nn

from ..data.domain import Domain
from ..errors import NotApplicable, describe
from ..model.copying import private_copy
from ..model.logits import scores_and_margin
from ..plugin.loaded import Loaded
from ..runtime.memory import suppress_unless_out_of_memory
from ..runtime.seeding import seeded
from ..search.claim import is_traced
from ..threat.output import Output
from .bpda.operations import watchers
from .bpda.straight_through import straight_through

# Shares of the largest score.
_EXACT = 1e-4  # two float32 libraries differ by about a hundredth of this
_NEAR = 5e-2  # half precision and 8-bit rounding stay within this
_RANDOM = "draws random numbers of its own"
_DRAWS = 4


class Translated(nn.Module):
    """The judged module's values, with the gradient of its translation, which certifiers trace.

    `fault` says how the translation differs, if it is too rough for certificates. A random model
    and its translation draw other noise, so there a gradient comes with the translation's values.
    """

    def __init__(self, judged: nn.Module, translation: nn.Module, fault: str = "") -> None:
        super().__init__()
        self.judged, self.translation, self.fault = judged, translation, fault

    def forward(self, x: Tensor) -> Output:
        if is_traced():
            if self.fault:
                raise NotApplicable(f"its torch version is not exact: it {self.fault}")
            return scores_and_margin(self.translation(x))
        watching = watchers()
        steers = bool(watching) or (x.requires_grad and torch.is_grad_enabled())
        if any(one.replaces_values for one in watching) or (steers and self.fault == _RANDOM):
            return scores_and_margin(self.translation(x))
        with torch._C.DisableTorchFunction():  # stand-ins act on the translation alone
            own = scores_and_margin(self.judged(x.detach().clone()))
        if not steers:
            return own
        translated = scores_and_margin(self.translation(x))
        scores = straight_through(own.scores, translated.scores)
        if own.margin is None or translated.margin is None:
            return Output(scores)
        return Output(scores, straight_through(own.margin, translated.margin))


class _Untranslated(nn.Module):
    """An opaque model whose translation was dropped, which tells a certifier why."""

    def __init__(self, judged: nn.Module, fault: str) -> None:
        super().__init__()
        self.judged, self.fault = judged, fault

    def forward(self, x: Tensor) -> Output:
        if is_traced():
            raise NotApplicable(f"its torch version {self.fault}")
        return scores_and_margin(self.judged(x))


def with_translation(
    loaded: Loaded, x: Tensor, domain: Domain
) -> tuple[nn.Module, tuple[str, ...]]:
    """The network to evaluate, and its notes."""
    judged, translation = loaded.judged, loaded.searched
    if translation is None:
        return judged, loaded.notes
    if not (fault := disagreement(judged, translation, x, domain)):
        return Translated(judged, translation), loaded.notes
    if random := _alike_but_for_noise(judged, translation, x, domain):
        fault = _RANDOM
    tolerance = torch.inf if loaded.rough else _NEAR
    if random or not disagreement(judged, translation, x, domain, tolerance):
        note = f"Its torch version {fault}, so it gives gradients but no certificates."
        return Translated(judged, translation, fault), (*loaded.notes, note)
    note = f"Its torch version {fault}, so it has no gradients or certificates: queries attack it."
    return _Untranslated(judged, fault), (*loaded.notes, note)


@torch.no_grad()
def disagreement(
    judged: nn.Module, translation: nn.Module, x: Tensor, domain: Domain, tolerance: float = _EXACT
) -> str:
    """How the translation differs on `x` and on noisy copies of it. Empty if it does not."""
    judged, translation = private_copy(judged, x.device), private_copy(translation, x.device)
    for at in _trial_inputs(x, domain):
        try:
            expected = _values(judged(at.clone()))
        except Exception as error:  # the probe meets it again, and names the fix
            return f"cannot be checked ({describe(error)})"
        try:
            seen = _values(translation(at.clone()))
        except Exception as error:
            return f"fails ({describe(error)})"
        if seen.shape != expected.shape:
            return f"gives the shape {tuple(seen.shape)} for {tuple(expected.shape)}"
        if not (gap := (seen - expected).abs().max()) <= tolerance * expected.abs().max():
            return f"gives scores that differ by {float(gap):.2g}"
    return ""


@torch.no_grad()
def _alike_but_for_noise(
    judged: nn.Module, translation: nn.Module, x: Tensor, domain: Domain
) -> bool:
    """Whether the model is random, and about as near to its translation as to itself."""
    judged, translation = private_copy(judged, x.device), private_copy(translation, x.device)
    from_itself, from_translation = 0.0, 0.0
    with suppress_unless_out_of_memory(Exception), seeded(0, x.device):  # `disagreement` names it
        for at in _trial_inputs(x, domain) * _DRAWS:
            one, other, translated = (_values(f(at.clone())) for f in (judged, judged, translation))
            from_itself += float((one - other).abs().mean())
            from_translation += float((one - translated).abs().mean())
        return from_translation < 2 * from_itself
    return False


def _trial_inputs(x: Tensor, domain: Domain) -> list[Tensor]:
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)
    inputs = [domain.clip(x + share * domain.width(x) * noise) for share in (0, 0.03, 0.3)]
    return [domain.nearest(at) for at in inputs] if domain.levels else inputs  # as the judge would


def _values(returned: object) -> Tensor:
    """An infinity, as from the logarithm of 0, counts as the furthest finite value."""
    values, margin = scores_and_margin(returned)
    if margin is not None:
        values = torch.cat([values.reshape(len(margin), -1), margin[:, None]], 1)
    finite = values[values.isfinite()]
    return values.clamp(finite.min(), finite.max()) if len(finite) else values
