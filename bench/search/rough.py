"""A target that answers in low precision. Whatever seems to evade is run again exactly."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..threat.output import Output
from .target import Target


@dataclass(frozen=True, kw_only=True)
class RoughTarget(Target):
    """Its outputs are for steering. Only `evaded` says what the system itself answered."""

    _exact: Target

    @torch.no_grad()
    def _note(self, x: Tensor, output: Output, shown: Output, samples: Tensor) -> None:
        self._ledger.count_forward(samples)
        doubtful = self._ledger.may_evade(x, shown, samples).nonzero().flatten()
        if len(doubtful):
            self._exact(x.detach()[doubtful], samples[doubtful])
