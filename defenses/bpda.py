"""Backward passes that a defence supplies itself (BPDA, Athalye et al. 2018)."""

import torch
from torch import Tensor


def constant(values: Tensor) -> Tensor:
    """Without a gradient, also under the soft stand-ins, which undo a plain `detach`.

    They would only take the supplied gradient apart again, at ten times the cost of a run. Use this
    for the defence's own steps alone: the classifier's must stay open to stand-ins.
    """
    with torch._C.DisableTorchFunction():
        return values.detach()


def gradient_of(values: Tensor) -> Tensor:
    """Zeros with the gradient of `values`, to add to an exact result."""
    return values - constant(values)
