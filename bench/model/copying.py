"""Deep copies of a network that share no layer with the user's original."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from ..errors import BenchError, explained

M = TypeVar("M", bound=nn.Module)


def private_copy(module: nn.Module, device: torch.device) -> nn.Module:
    """A frozen float32 copy in eval mode."""
    if not isinstance(module, nn.Module):
        raise BenchError(
            f"The model must be a torch.nn.Module, not {type(module).__name__}. Wrap it in one."
        )
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise BenchError("The model has lazy layers without weights. Give --weights.")
    with explained(
        f"The model cannot be copied to {device}",
        "It is evaluated on a copy, so that yours stays as it is: remove what copy.deepcopy "
        "cannot copy.",
    ):
        network = _unwrapped(deep_copy(module)).to(device).float()
    network.eval()
    for parameter in network.parameters():
        parameter.requires_grad_(False)
        parameter.grad = None
    return network


def deep_copy(module: M) -> M:
    """`copy.deepcopy`, after which a patched `forward` or a hook calls the copy's layers."""
    # Hooks such as weight_norm's leave computed tensors on a layer, which deepcopy refuses.
    copies: dict[int, Any] = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    with torch.no_grad():  # or a TorchScript copy's weights stay tied to the original's
        network = copy.deepcopy(module, copies)
    for layer in network.modules():
        tables: list[Any] = [vars(layer), layer._forward_pre_hooks, layer._forward_hooks]
        for table in tables:
            for key in [key for key, value in table.items() if _is_code(value)]:
                table[key] = _rebound(table[key], copies)
    return network


def _is_code(value: Any) -> bool:
    return isinstance(value, FunctionType | MethodType)


def _rebound(value: Any, copies: dict[int, Any]) -> Any:
    """`value`, with the copies in place of the layers and weights that it refers to."""
    if isinstance(value, nn.Module | Tensor):
        return copies.get(id(value), value)
    if isinstance(value, MethodType):
        parts = _rebound(value.__func__, copies), _rebound(value.__self__, copies)
        return (
            value
            if parts[0] is value.__func__ and parts[1] is value.__self__
            else MethodType(*parts)
        )
    if not isinstance(value, FunctionType) or str(value.__module__).startswith("torch."):
        return value
    if id(value) in copies:
        return copies[id(value)]
    copies[id(value)] = value  # it may call itself
    cells, names = list(value.__closure__ or ()), value.__code__.co_names
    for place, cell in enumerate(cells):
        with suppress(ValueError):  # an empty cell
            if (new := _rebound(cell.cell_contents, copies)) is not cell.cell_contents:
                cells[place] = CellType(new)
    used = {name: value.__globals__[name] for name in names if name in value.__globals__}
    moved = {k: new for k, old in used.items() if (new := _rebound(old, copies)) is not old}
    defaults = tuple(_rebound(default, copies) for default in value.__defaults__ or ())
    pairs = zip(
        (*cells, *defaults), (*(value.__closure__ or ()), *(value.__defaults__ or ())), strict=True
    )
    if moved or any(new is not old for new, old in pairs):
        space = value.__globals__ | moved if moved else value.__globals__
        copies[id(value)] = FunctionType(
            value.__code__, space, value.__name__, defaults, tuple(cells)
        )
        copies[id(value)].__kwdefaults__ = value.__kwdefaults__
    return copies[id(value)]


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without DataParallel or torch.compile at any depth: the run chooses how it runs."""
    if isinstance(compiled := dict(module.named_children()).get("_orig_mod"), nn.Module):
        return _unwrapped(compiled)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    for name, child in module.named_children():
        if (plain := _unwrapped(child)) is not child:
            setattr(module, name, plain)
    return module


@contextmanager
def refusing_training_layers() -> Iterator[None]:
    """Raises if a layer in train mode is called, before it updates its running statistics."""

    def check(layer: nn.Module, _inputs: Any) -> None:
        if layer.training and isinstance(layer, _NormBase) and layer.track_running_stats:
            raise BenchError(
                f"The model calls a {type(layer).__name__} in training mode, which would change "
                "its statistics. Make it an attribute of the model, or call its .eval()."
            )

    with nn.modules.module.register_module_forward_pre_hook(check):
        yield
