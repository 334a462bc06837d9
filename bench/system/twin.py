"""An opaque model, with the gradient of a torch module that computes the same."""

import torch
from torch import Tensor, nn

from ..data.domain import Domain
from ..errors import describe
from ..plugin.loaded import Loaded
from ..plugin.logits import scores_in
from .copying import private_copy

# Of the largest score. Two float32 libraries differ by about a hundredth of this.
_TOLERANCE = 1e-4


class Twinned(nn.Module):
    """The values are always the judged module's. A certifier that exports it sees the twin."""

    def __init__(self, judged: nn.Module, twin: nn.Module) -> None:
        super().__init__()
        self.judged, self.twin = judged, twin

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return scores_in(self.twin(x))
        scores = scores_in(self.judged(x.detach().clone()))
        if not (x.requires_grad and torch.is_grad_enabled()):
            return scores
        twins = scores_in(self.twin(x))
        return scores + (twins - twins.detach()).nan_to_num(0)


def joined(loaded: Loaded, x: Tensor, domain: Domain) -> tuple[nn.Module, tuple[str, ...]]:
    """The network to evaluate, and its notes."""
    if loaded.searched is None:
        return loaded.judged, loaded.notes
    if fault := disagreement(loaded.judged, loaded.searched, x, domain):
        note = (
            f"Its torch version {fault}, so it has no gradients or certificates: queries attack it."
        )
        return loaded.judged, (*loaded.notes, note)
    return Twinned(loaded.judged, loaded.searched), loaded.notes


@torch.no_grad()
def disagreement(judged: nn.Module, twin: nn.Module, x: Tensor, domain: Domain) -> str:
    """How the twin fails on the samples `x` and on noisy copies of them. Empty if it does not."""
    judged, twin = private_copy(judged, x.device), private_copy(twin, x.device)
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x.device)
    for share in (0, 0.03, 0.3):
        at = domain.clip(x + share * domain.width(x) * noise)
        try:
            expected = scores_in(judged(at.clone()))
        except Exception as error:  # the probe meets it again, and names the fix
            return f"cannot be checked ({describe(error)})"
        try:
            seen = scores_in(twin(at.clone()))
        except Exception as error:
            return f"fails ({describe(error)})"
        if seen.shape != expected.shape:
            return f"gives the shape {tuple(seen.shape)} for {tuple(expected.shape)}"
        if not (gap := (seen - expected).abs().max()) <= _TOLERANCE * expected.abs().max():
            return f"gives scores that differ by {float(gap):.2g}"
    return ""
