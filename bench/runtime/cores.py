"""How much of the processor a run may take, and which models gain from threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from joblib import cpu_count
from torch import Tensor, nn

_LIGHT_MULTIPLICATIONS = 1_000_000
_PIXELS_FOR_EACH_PLACE = 16
"""A typical kernel is applied at a quarter of the input's height and width."""


def usable_cores() -> int:
    """Within the CPU affinity, a container's quota, and the threads that torch is allowed."""
    return min(cpu_count(), torch.get_num_threads())


def tensors_of(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def is_light(module: nn.Module, shape: tuple[int, ...]) -> bool:
    """Whether a pass on inputs of that shape is so short that threads would only wait for it.

    Nothing is timed, so it is the same every run. A model that shows no weights may be anything.
    """
    places = max(1, torch.Size(shape[-2:]).numel() // _PIXELS_FOR_EACH_PLACE)
    products = sum(one.numel() * (places if one.ndim > 2 else 1) for one in tensors_of(module))
    return 0 < products <= _LIGHT_MULTIPLICATIONS


@contextmanager
def threads_for(light: bool) -> Iterator[None]:
    """One thread for a light model, and else one for each usable core. The caller's come back."""
    before = torch.get_num_threads()
    if (count := 1 if light else usable_cores()) == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
