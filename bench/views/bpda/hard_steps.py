"""Lists the steps of a pass that can pass no gradient, and tries whether they matter."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .operations import Watcher, tensors_in, unwatched
from .soft_indices import RANKINGS

_LEAVING_TORCH = {"numpy", "tolist", "item", "float", "int"}


class HardStep(NamedTuple):
    name: str
    size: int
    """How many values it gives."""
    result: Tensor | None
    """None if they leave torch."""

    def is_attacked(self, graph: dict[Any, None]) -> bool:
        """Whether it is in the pass's route, or its soft form is in that backward pass."""
        if hasattr(getattr(self.result, "decides", self.result), "is_routed"):
            return True
        shadow = getattr(self.result, "shadow", None)
        return shadow is not None and (shadow.grad_fn is None or shadow.grad_fn in graph)


class HardSteps(Watcher):
    """Such a step makes whole numbers, truth values or Python's numbers from the input.

    The step with the number `spoilt` gives other values than it should.
    """

    def __init__(self, spoilt: int | None = None) -> None:
        super().__init__()
        self.steps: list[HardStep] = []
        self._spoilt, self.replaces_values = spoilt, True

    def call(self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if not any(tensor.requires_grad for tensor in tensors_in(args)):
            return result
        with unwatched():
            leaves = name in _LEAVING_TORCH and not isinstance(result, Tensor)
            if leaves and self._add(HardStep(name, args[0].numel(), None)):
                return func(_scrambled(args[0].detach()), *args[1:], **kwargs)
            for part in tensors_in([result]):
                if _is_decided(name, part) and self._add(HardStep(name, part.numel(), part)):
                    is_truth = part.dtype == torch.bool
                    part.copy_(~part if is_truth else (part + 1) % (part.max().clamp_min(1) + 1))
        return result

    def _add(self, step: HardStep) -> bool:
        self.steps.append(step)
        return len(self.steps) - 1 == self._spoilt


def _is_decided(name: str, result: Tensor) -> bool:
    """A test that all inputs pass alike, such as for NaN, is no decision. A ranking always is."""
    if result.is_floating_point() or result.is_complex() or result.is_quantized:
        return False
    if result.numel() <= 1 or name in RANKINGS:
        return result.numel() > 0
    rows = result.squeeze()
    return bool((rows != rows[0]).any())


def _scrambled(values: Tensor) -> Tensor:
    noise = torch.randn(values.shape, generator=torch.Generator().manual_seed(0)).to(values)
    return -values + 10 * values.abs().max() * noise
