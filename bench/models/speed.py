"""A faster copy of a model for the search. The judge always runs the original."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from .defended import as_output
from .memory import is_out_of_memory


def tuned(module: nn.Module, x: Tensor) -> nn.Module:
    """A copy of `module` with each shortcut that leaves its outputs for the batch `x` the same."""
    shortcuts: list[Callable[[nn.Module, Tensor], None]] = [_fold_batch_norms, _channels_last]
    best = deepcopy(module)
    if not any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
        return best
    with torch.no_grad():
        expected = as_output(module(x.clone())).scores
        tolerance = 1e-4 * float(expected.abs().max())
        for shortcut in shortcuts:
            candidate = deepcopy(best)
            try:
                shortcut(candidate, x)
                scores = as_output(candidate(x.clone())).scores
            except Exception as error:  # such as a `view` that needs the usual memory layout
                if is_out_of_memory(error):
                    raise
                continue
            if torch.allclose(scores, expected, rtol=0, atol=tolerance):
                best = candidate
    return best.requires_grad_(False)


def _channels_last(module: nn.Module, _x: Tensor) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)


def _fold_batch_norms(module: nn.Module, x: Tensor) -> None:
    """Merges each batch norm into the convolution whose output it is seen to take."""
    names = {layer: name for name, layer in module.named_modules()}
    latest: list[tuple[nn.Conv2d, Tensor]] = []
    pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d]] = []

    def watch(layer: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            latest[:] = [(layer, output)]
        elif isinstance(layer, nn.BatchNorm2d) and latest and inputs[0] is latest[0][1]:
            pairs.append((latest[0][0], layer))

    watched = [layer for layer in names if type(layer) in (nn.Conv2d, nn.BatchNorm2d)]
    handles = [layer.register_forward_hook(watch) for layer in watched]
    module(x.clone())
    for handle in handles:
        handle.remove()
    for convolution, norm in pairs:
        module.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
        module.set_submodule(names[norm], nn.Identity())
