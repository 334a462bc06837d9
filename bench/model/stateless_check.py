"""Refuses a stateful model, whose output depends on earlier calls."""

from collections import deque
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import BenchError
from ..runtime.seeding import seeded
from ..threat.output import Output, all_values
from .logits import scores_in


@torch.no_grad()
def refuse_state(module: nn.Module, x: Tensor) -> None:
    """Raises if the output changes between calls, and returns once the attributes are restored."""

    def answer(inputs: Tensor = x) -> Tensor:
        with seeded(0, x.device):
            returned = module(inputs.clone())
        values = all_values(returned) if isinstance(returned, Output) else scores_in(returned)
        return values.nan_to_num().clone()

    before = _attributes(module)
    first = answer()
    again = answer()
    answer(x.roll(1, 0) / 2)
    last = answer()
    if torch.equal(again, first) and torch.equal(last, first):
        return
    answer(x / 2)  # so that a memory of the last input differs from the one at the start
    changed = [key for key, now in _attributes(module).items() if not _same(before.get(key), now)]
    for path, name in changed:
        layer = module.get_submodule(path)
        if (path, name) not in before:
            delattr(layer, name)
        else:
            (layer._buffers if name in layer._buffers else vars(layer))[name] = before[path, name]
    if changed and torch.equal(answer(), first):
        raise BenchError(
            f"The model keeps state between calls, in '{'.'.join(filter(None, changed[0]))}', so "
            "an input has no one answer. Reset that at the start of its forward."
        )


def _attributes(module: nn.Module) -> dict[tuple[str, str], Any]:
    return {
        (path, name): value.detach().clone() if isinstance(value, Tensor) else copy(value)
        for path, layer in module.named_modules()
        for name, value in (*vars(layer).items(), *layer._buffers.items())
        if isinstance(value, Tensor | int | float | list | tuple | deque | dict | set | None)
        and name not in _TORCHS_OWN
    }


_TORCHS_OWN = frozenset(vars(nn.Module()))


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return one.is_sparse or (one.shape == other.shape and torch.equal(one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return _same(list(one.values()), list(other.values()))
    if isinstance(one, list | tuple | deque | set) and type(one) is type(other):
        return len(one) == len(other) and all(a is b for a, b in zip(one, other, strict=True))
    return type(one) is type(other) and one == other
