"""An opaque model, with the gradient of a torch module that computes the same."""

import torch
from torch import Tensor, nn

from ..data.domain import Domain
from ..errors import NotApplicable, describe
from ..model.copying import private_copy
from ..model.logits import scores_and_margin
from ..plugin.loaded import Loaded
from ..search.claim import is_traced
from ..threat.output import Output
from .bpda.soft_operations import is_relaxed
from .bpda.straight_through import straight_through

# Shares of the largest score.
_EXACT = 1e-4  # two float32 libraries differ by about a hundredth of this
_NEAR = 5e-2  # half precision and 8-bit rounding stay within this


class Twinned(nn.Module):
    """The judged module's values with the twin's gradient. A certifier's trace sees the twin.

    `fault` says how the twin differs, if it is too rough for certificates.
    """

    def __init__(self, judged: nn.Module, twin: nn.Module, fault: str = "") -> None:
        super().__init__()
        self.judged, self.twin, self.fault = judged, twin, fault

    def forward(self, x: Tensor) -> Output:
        if is_traced():
            if self.fault:
                raise NotApplicable(f"its torch version is not exact: it {self.fault}")
            return scores_and_margin(self.twin(x))
        with torch._C.DisableTorchFunction():  # stand-ins are for the twin's operations alone
            own = scores_and_margin(self.judged(x.detach().clone()))
        if not (x.requires_grad and torch.is_grad_enabled()):
            return own
        twins = scores_and_margin(self.twin(x))
        if is_relaxed():
            return twins
        scores = straight_through(own.scores, twins.scores)
        if own.margin is None or twins.margin is None:
            return Output(scores)
        return Output(scores, straight_through(own.margin, twins.margin))


class _Untwinned(nn.Module):
    """An opaque model whose twin was dropped, which tells a certifier why."""

    def __init__(self, judged: nn.Module, fault: str) -> None:
        super().__init__()
        self.judged, self.fault = judged, fault

    def forward(self, x: Tensor) -> Output:
        if is_traced():
            raise NotApplicable(f"its torch version {self.fault}")
        return scores_and_margin(self.judged(x))


def joined(loaded: Loaded, x: Tensor, domain: Domain) -> tuple[nn.Module, tuple[str, ...]]:
    """The network to evaluate, and its notes."""
    judged, twin = loaded.judged, loaded.searched
    if twin is None:
        return judged, loaded.notes
    if not (fault := disagreement(judged, twin, x, domain)):
        return Twinned(judged, twin), loaded.notes
    if not disagreement(judged, twin, x, domain, _NEAR):
        note = f"Its torch version {fault}, so it gives gradients but no certificates."
        return Twinned(judged, twin, fault), (*loaded.notes, note)
    note = f"Its torch version {fault}, so it has no gradients or certificates: queries attack it."
    return _Untwinned(judged, fault), (*loaded.notes, note)


@torch.no_grad()
def disagreement(
    judged: nn.Module, twin: nn.Module, x: Tensor, domain: Domain, tolerance: float = _EXACT
) -> str:
    """How the twin fails on the samples `x` and on noisy copies of them. Empty if it does not."""
    judged, twin = private_copy(judged, x.device), private_copy(twin, x.device)
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)
    for share in (0, 0.03, 0.3):
        at = domain.clip(x + share * domain.width(x) * noise)
        at = domain.nearest(at) if domain.levels else at  # the judge sees no other values
        try:
            expected = _values(judged(at.clone()))
        except Exception as error:  # the probe meets it again, and names the fix
            return f"cannot be checked ({describe(error)})"
        try:
            seen = _values(twin(at.clone()))
        except Exception as error:
            return f"fails ({describe(error)})"
        if seen.shape != expected.shape:
            return f"gives the shape {tuple(seen.shape)} for {tuple(expected.shape)}"
        if not (gap := (seen - expected).abs().max()) <= tolerance * expected.abs().max():
            return f"gives scores that differ by {float(gap):.2g}"
    return ""


def _values(returned: object) -> Tensor:
    scores, margin = scores_and_margin(returned)
    if margin is None:
        return scores
    return torch.cat([scores.reshape(len(margin), -1), margin[:, None]], 1)
