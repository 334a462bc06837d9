"""One tensor's values with another's gradient."""

from typing import Any

import torch
from torch import Tensor


class _Straight(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, values: Tensor, _source: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient


def straight_through(values: Tensor, source: Tensor) -> Tensor:
    """Exactly `values`, which `values + source - source.detach()` would round."""
    # The modes that call this redefine `detach`, and the model may have switched gradients off.
    with torch._C.DisableTorchFunction(), torch.inference_mode(False), torch.enable_grad():
        return _Straight.apply(values.detach(), source.to(values.dtype).expand_as(values))
