"""A copy of a model that computes in bfloat16, for the first, rough part of a search."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from ..data.labels import Labels
from ..model.classifier import Classifier
from ..runtime.cores import is_light
from ..runtime.memory import is_out_of_memory
from ..threat.ball import Ball
from ..threat.output import as_output
from .fast_copy import optimise_for_search

_LEAST_COSINE = 0.8
"""Between its gradients and the model's. Rounding tips ReLUs, as any small step does."""
_MOST_NOISE = 0.05
"""In its scores, as a share of what one step across the ball gains."""


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware itself has it. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def rough_copy(module: nn.Module, x: Tensor) -> nn.Module | None:
    """None where it would be no faster. A defence's own arithmetic stays in float32."""
    if not has_bfloat16(x.device) or is_light(module, x.shape[1:]):
        return None
    rough = optimise_for_search(module, x, differentiable=True)
    networks = [part.network for part in rough.modules() if isinstance(part, Classifier)]
    weighted = [part for one in networks for part in one.modules() if _is_weighted(part)]
    if len(weighted) < 3:
        return None
    for network in networks:
        network.forward = partial(_in_bfloat16, network.forward, x.device.type)
    # Rounded inputs would lose a small change, and rounded scores a small gain.
    for layer in weighted[0], weighted[-1]:
        layer.forward = partial(_in_float32, layer.forward)
    for layer in weighted[1:-1]:
        layer.bfloat16()
    return rough


def steers_alike(
    rough: nn.Module, module: nn.Module, x: Tensor, labels: Labels, y: Tensor, ball: Ball
) -> bool:
    """Whether the copy's rounding is small beside what an attack in this ball can change."""

    def slope(scorer: nn.Module) -> tuple[Tensor, Tensor]:
        at = x.clone().requires_grad_()
        with torch.enable_grad():
            value = (as_output(scorer(at.clone())).scores * signs).sum(1)
            return value.detach(), torch.autograd.grad(value.sum(), at)[0]

    with torch.enable_grad():
        scores = as_output(module(x.clone())).scores.detach().requires_grad_()
        (signs,) = torch.autograd.grad(labels.wrongness(scores, y).sum(), scores)
    value, gradient = slope(module)
    try:
        rough_value, rough_gradient = slope(rough)
    except Exception as error:  # the model has just run, so this is an operation without bfloat16
        if is_out_of_memory(error):
            raise
        return False
    gain = (gradient * (ball.furthest(gradient, x) - x)).flatten(1).sum(1).mean()
    cosine = cosine_similarity(gradient.flatten(1), rough_gradient.flatten(1), eps=1e-30).mean()
    noise = (rough_value - value).abs().mean()
    return bool(cosine >= _LEAST_COSINE and noise <= _MOST_NOISE * gain)


def _is_weighted(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)


def _in_bfloat16(forward: Callable[..., Any], device: str, x: Tensor) -> Any:
    with torch.autocast(device, torch.bfloat16):
        return forward(x)


def _in_float32(forward: Callable[..., Any], x: Tensor) -> Any:
    with torch.autocast(x.device.type, enabled=False):
        return forward(x.float())
