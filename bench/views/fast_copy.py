"""A faster copy of a model for the search. The judge always runs the original."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ..model.copying import deep_copy
from ..runtime.memory import is_out_of_memory
from ..runtime.seeding import seeded
from ..threat.output import all_values

_Shortcut = Callable[[nn.Module, Tensor], None]
# For outputs and gradients. Rounding can tip a ReLU or a tied maximum, which moves the latter.
_TOLERANCES = (1e-4, 1e-1)


def optimise_for_search(module: nn.Module, x: Tensor, differentiable: bool) -> nn.Module:
    """A copy of `module` with each shortcut that changes neither scores nor gradients at `x`."""
    if not any(isinstance(layer, nn.Conv2d) for layer in module.modules()):
        return deep_copy(module)
    shortcuts = [_fold_batch_norms, _channels_last, _relu_last, _relu_in_place, _flatten_in_place]
    expected = _behaviour(module, x, differentiable)

    def tried(base: nn.Module, steps: Sequence[_Shortcut]) -> nn.Module | None:
        candidate = deep_copy(base)
        try:
            with torch.no_grad():
                for step in steps:
                    step(candidate, x)
            seen = _behaviour(candidate.requires_grad_(False), x, differentiable)
        except Exception as error:  # such as a `view` that needs the usual memory layout
            if is_out_of_memory(error):
                raise
            return None
        checks = zip(seen, expected, _TOLERANCES, strict=False)
        same = all((new - old).norm() <= most * old.norm() for new, old, most in checks)
        return candidate if same else None

    if (best := tried(module, shortcuts)) is not None:
        return best
    best = deep_copy(module)
    for shortcut in shortcuts:
        candidate = tried(best, [shortcut])
        best = best if candidate is None else candidate
    return best


def _behaviour(module: nn.Module, x: Tensor, differentiable: bool) -> list[Tensor]:
    x = x.clone().requires_grad_(differentiable)
    with torch.enable_grad(), seeded(0, x.device):
        outputs = all_values(module(x.clone()))
        gradients = torch.autograd.grad(outputs.square().sum(), x) if differentiable else ()
    return [outputs.detach(), *gradients]


def _neighbours(module: nn.Module, first: Any, second: Any) -> Iterator[tuple[nn.Sequential, int]]:
    """Each place in a sequence where a layer of one type is followed by one of the other."""
    for layers in [layer for layer in module.modules() if type(layer) is nn.Sequential]:
        for at in range(len(layers) - 1):
            if isinstance(layers[at], first) and isinstance(layers[at + 1], second):
                yield layers, at


def _relu_last(module: nn.Module, _x: Tensor) -> None:
    """It commutes with the maximum, and has a fraction of the work after it."""
    for layers, at in _neighbours(module, nn.ReLU, nn.MaxPool2d):
        layers[at], layers[at + 1] = layers[at + 1], nn.ReLU()


def _relu_in_place(module: nn.Module, _x: Tensor) -> None:
    for layers, at in _neighbours(module, nn.Conv2d | nn.Linear, nn.ReLU):
        layers[at + 1].inplace = True  # type: ignore[assignment]


class _FlattenChannelsLast(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).flatten(1)


def _flatten_in_place(module: nn.Module, x: Tensor) -> None:
    """Reorders a dense layer's weights, so that its input and gradient need not be."""
    places, shapes = list(_neighbours(module, nn.Flatten, nn.Linear)), {}
    with ExitStack() as hooks:
        for layers, at in places:
            note = lambda layer, inputs: shapes.update({layer: inputs[0].shape})  # noqa: E731
            hooks.enter_context(layers[at].register_forward_pre_hook(note))
        module(x.clone())
    for layers, at in places:
        if layers[at] in shapes:
            weight: Any = layers[at + 1].weight
            weight.data = weight.unflatten(1, shapes[layers[at]][1:]).movedim(1, -1).flatten(1)
            layers[at] = _FlattenChannelsLast()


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
