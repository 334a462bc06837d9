"""A faster copy of a model for the search, or for training. The judge always runs the original."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ..model.copying import deep_copy
from ..runtime.memory import suppress_unless_out_of_memory
from ..runtime.seeding import seeded
from ..threat.output import all_values

# For outputs and gradients. Rounding can tip a ReLU or a tied maximum, which moves the latter.
_TOLERANCES = (1e-4, 1e-1)

M = TypeVar("M", bound=nn.Module)
_Shortcut = Callable[[nn.Module, Tensor], None]


def optimise_for_search(module: nn.Module, x: Tensor, differentiable: bool) -> nn.Module:
    return _with_shortcuts(module, x, differentiable, (_fold_batch_norms, _channels_last))


def optimise_for_training(module: M, x: Tensor) -> M:
    """Its weights keep their meaning."""
    return _with_shortcuts(module, x, True, (_channels_last,))


def _with_shortcuts(
    module: M, x: Tensor, differentiable: bool, shortcuts: Sequence[_Shortcut]
) -> M:
    """A copy of `module` with each shortcut that changes neither scores nor gradients at `x`."""
    best = deep_copy(module)
    if not any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
        return best
    expected = _behaviour(module, x, differentiable)
    for shortcut in shortcuts:
        candidate = deep_copy(best)
        # It may fail, as at a `view` that needs the usual memory layout.
        with suppress_unless_out_of_memory(Exception):
            with torch.no_grad():
                shortcut(candidate, x)
            seen = _behaviour(candidate.requires_grad_(False), x, differentiable)
            checks = zip(seen, expected, _TOLERANCES, strict=False)
            if all((new - old).norm() <= most * old.norm() for new, old, most in checks):
                best = candidate
    return best


def _behaviour(module: nn.Module, x: Tensor, differentiable: bool) -> list[Tensor]:
    x = x.clone().requires_grad_(differentiable)
    with torch.enable_grad(), seeded(0, x.device):
        outputs = all_values(module(x.clone()))
        gradients = torch.autograd.grad(outputs.square().sum(), x) if differentiable else ()
    return [outputs.detach(), *gradients]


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
