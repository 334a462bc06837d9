"""A system's last linear layers: what they see, and other weights put in their place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import NotApplicable
from ..system.system import System

Weights = tuple[Tensor, Tensor]
"""A linear layer's weight and bias."""


def heads_of(system: System, x: Tensor) -> list[nn.Linear]:
    """The layers that give the logits: one for each network of an ensemble."""
    layers = [layer for layer in system.judged.modules() if isinstance(layer, nn.Linear)]
    ran: list[nn.Linear] = []
    with _watching(layers, lambda layer, _: ran.append(layer)):
        width = system.answer(x, system.batch_size).scores.shape[1]
    heads = [
        layer
        for layer, following in zip_longest(ran, ran[1:])
        if layer.out_features == width or (layer.out_features == 1 and width == 2)
        # A hidden layer may have that width too.
        if following is None or following.in_features != layer.out_features
    ]
    if not heads and any(isinstance(m, torch.jit.ScriptModule) for m in system.judged.modules()):
        raise NotApplicable("TorchScript hides its layers. Pass the plain module")
    if not heads:
        raise NotApplicable(f"no torch.nn.Linear layer gives its {width} scores")
    if not all("weight" in {*head._parameters, *head._buffers} for head in heads):
        raise NotApplicable("its last layer computes its weight. Remove that parametrisation")
    return list(dict.fromkeys(heads))


def features_of(system: System, heads: Sequence[nn.Linear], x: Tensor) -> list[Tensor]:
    """For each head, what it is given [B, d]: the mean, where a vote gives it several rows."""
    seen: dict[nn.Module, list[Tensor]] = {head: [] for head in heads}

    def keep(head: nn.Linear, given: Tensor) -> None:
        seen[head].append(given.detach().reshape(-1, head.in_features).clone())

    with _watching(heads, keep):
        system.answer(x, system.batch_size)
    if not all(seen.values()):
        raise NotApplicable("its last layer does not run on every input")
    found = [torch.cat(rows) for rows in seen.values()]
    if len(x) == 1:
        return [rows.mean(0, keepdim=True) for rows in found]
    if all(len(rows) == len(x) for rows in found):
        return found
    singly = [features_of(system, heads, one) for one in x.split(1)]
    return [torch.cat(rows) for rows in zip(*singly, strict=True)]


@contextmanager
def refitted(heads: Sequence[nn.Linear], weights: Sequence[Weights]) -> Iterator[None]:
    """In place, so that every view of the system, and all that was found about it, still holds."""
    with ExitStack() as stack:
        for head, pair in zip(heads, weights, strict=True):
            for name, values in zip(("weight", "bias"), pair, strict=True):
                stack.callback(setattr, head, name, getattr(head, name))
                is_buffer = name in head._buffers  # a parameter would stay one afterwards
                setattr(head, name, values if is_buffer else nn.Parameter(values, False))
        yield


@contextmanager
def _watching(layers: Sequence[nn.Linear], see: Callable[[Any, Tensor], None]) -> Iterator[None]:
    def hook(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        see(layer, (*args, *kwargs.values())[0])

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        yield
