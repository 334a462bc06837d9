"""Wraps a torch model that takes integers, so that attacks can give it float32 inputs."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

import bench

MOVES = """
_unsafe_view alias cat chunk clone contiguous detach expand flatten flip getitem movedim narrow
permute repeat reshape select slice split split_with_sizes squeeze stack t transpose unbind
unflatten unsqueeze view
"""
"""torch's operators that move values without changing them."""


def taking_integers(loaded: bench.Loaded, dtype: torch.dtype, operation: str) -> bench.Loaded:
    """Declares the dtype. `operation` names any step that could differ in float32."""
    loaded = replace(loaded, signature=bench.Signature(dtype=str(dtype).removeprefix("torch.")))
    if not operation:  # the host gives it only whole numbers, which its cast leaves as they are
        return loaded
    judged, searched = (
        OnWholeNumbers(loaded.judged, own, operation) for own in (dtype, torch.float32)
    )
    return replace(loaded, judged=judged, searched=searched)


class OnWholeNumbers(nn.Module):
    """Rounds the inputs, and gives them as `dtype`.

    In float32 they have a gradient, which passes the rounding unchanged.
    """

    def __init__(self, network: nn.Module, dtype: torch.dtype, operation: str) -> None:
        super().__init__()
        self.network, self.dtype, self.operation = network, dtype, operation

    def forward(self, x: Tensor) -> Any:
        if torch.compiler.is_exporting():
            raise bench.NotApplicable(f"it has the operation '{self.operation}' on integers")
        with torch._C.DisableTorchFunction():  # no stand-in may give this a gradient
            offset = x.detach().round() - x.detach()
        return self.network((x + offset).to(self.dtype))
