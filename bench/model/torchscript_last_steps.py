"""Replays the last operations of a TorchScript model in Python, where they can be tracked."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .final_activation import is_step

_REMEMBERED = 32
"""Steps: enough for a softmax by hand with a margin after it."""


class _Step(NamedTuple):
    operator: Any
    arguments: tuple[Sequence[Any], dict[str, Any]]
    result: Any


def has_script(network: nn.Module) -> bool:
    return any(isinstance(part, torch.jit.ScriptModule) for part in network.modules())


class LastSteps(TorchDispatchMode):
    """Records the operations that can form a final activation, so that `repeat` can replay them."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: deque[_Step] = deque(maxlen=_REMEMBERED)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func._schema.is_mutable:  # a step that read or made this memory would now differ
            changed = {_memory(one) for one in _tensors((args[:1], result))}
            if not changed.isdisjoint(map(_memory, _tensors(list(self._steps)))):
                self._steps.clear()
        elif is_step(func) and func is not torch.ops.aten.detach.default:  # autograd's own copies
            self._steps.append(_Step(func, (args, kwargs or {}), result))
        return result

    def repeat(self, scores: Tensor) -> Tensor:
        """The same values, with their last operations replayed in Python."""
        needed, wanted = [], {_place(scores)}
        for step in reversed(self._steps):
            if not wanted.isdisjoint(map(_place, _tensors(step.result))):
                needed.append(step)
                wanted.update(map(_place, _tensors(step.arguments)))
        again: dict[Any, Tensor] = {}

        def latest(tensor: Tensor) -> Tensor:
            return again.get(_place(tensor), tensor)

        for operator, arguments, result in reversed(needed):
            args, kwargs = tree_map_only(Tensor, latest, arguments)
            made = _tensors(operator(*args, **kwargs))
            again.update(zip(map(_place, _tensors(result)), made, strict=True))
        return latest(scores)


def _tensors(values: Any) -> list[Tensor]:
    tensors = [one for one in tree_leaves(values) if isinstance(one, Tensor)]
    return [one for one in tensors if one.layout == torch.strided and not one.is_nested]


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _place(tensor: Tensor) -> tuple[Any, ...]:
    """Identifies a tensor by its memory, since autograd may wrap a result in a new tensor."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
