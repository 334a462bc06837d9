"""How much of the processor and the memory a run may take, and which models gain from threads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from joblib import cpu_count
from torch import Tensor, nn

_LIGHT_MULTIPLICATIONS = 1_000_000
_PIXELS_FOR_EACH_PLACE = 16
"""A typical kernel is applied at a quarter of the input's height and width."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    """Within the CPU affinity, a container's quota, and the threads that torch is allowed."""
    return min(cpu_count(), torch.get_num_threads())


def free_bytes() -> int:
    """On Linux. In a container, no more than its limit leaves beside this process."""
    limits = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if Path(path).exists()]
    own = _kilobytes("/proc/self/status", "VmRSS")
    left = [int(limit) - own for limit in limits if limit.isdigit()]
    return min([_kilobytes("/proc/meminfo", "MemAvailable"), *left])


def _kilobytes(path: str, field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path(path).read_text(errors="replace"))
    return 1024 * int(found[1]) if found else 0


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
