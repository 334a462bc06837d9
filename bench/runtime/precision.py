"""The settings of torch under which a model is searched and judged."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.backends import cudnn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointFunction

from .tf32 import without_tf32


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Makes `device` the current one, with repeatable float32 arithmetic. All is put back.

    The search needs this as much as the judge. With TF32, which cuDNN uses unless told not to, it
    would stop at an example that only its own rounding makes wrong.
    """
    with ExitStack() as stack:
        stack.enter_context(without_tf32(device))
        for name, value in ("deterministic", True), ("benchmark", False):
            stack.callback(setattr, cudnn, name, getattr(cudnn, name))
            setattr(cudnn, name, value)
        if device.type == "cuda":
            stack.enter_context(deterministic_algorithms())
        # Reentrant checkpointing saves memory in training, and refuses `autograd.grad`.
        if "apply" not in vars(CheckpointFunction):
            stack.callback(delattr, CheckpointFunction, "apply")
            CheckpointFunction.apply = staticmethod(_called_plainly)
        stack.enter_context(torch.cuda.device(device if device.type == "cuda" else -1))
        stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


@contextmanager
def deterministic_algorithms() -> Iterator[None]:
    """CUDA's usual gradients of bilinear upsampling, `gather` and others add in no fixed order.

    Torch has repeatable ones for most, and warns of the rest. A caller's stricter choice stands.
    """
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    if enabled and not warn_only:
        yield
        return
    with ExitStack() as stack:
        if not enabled:
            stack.callback(torch.use_deterministic_algorithms, False, warn_only=warn_only)
            torch.use_deterministic_algorithms(True, warn_only=True)
        # The fused attention kernels take their repeatable gradients only in the strict mode,
        # which would refuse any model with adaptive pooling or `grid_sample`.
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield


def _called_plainly(function: Callable[..., Any], _preserve_rng: bool, *inputs: Any) -> Any:
    return function(*inputs)
