"""A batch size that fits."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..errors import BenchError

T = TypeVar("T")

_CPU_CACHE_FRIENDLY_BYTES = 64 * 2**20
_CPU_MOST_BYTES = 2**30
_LARGEST_BATCH = 512


def activation_bytes(module: nn.Module, sample: Tensor) -> int:
    """For each input: its own, and those of every layer's output."""
    sizes = [sample.nbytes]

    def measure(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        sizes.append(output.nbytes if isinstance(output, Tensor) else 0)

    leaves = [layer for layer in module.modules() if not list(layer.children())]
    hookable = [layer for layer in leaves if not isinstance(layer, torch.jit.ScriptModule)]
    with ExitStack() as hooks, torch.no_grad():
        for layer in hookable:
            hooks.enter_context(layer.register_forward_hook(measure))
        module(sample.clone())
    return sum(sizes) // len(sample)


def fitting_batch_size(module: nn.Module, sample: Tensor) -> int:
    """From the activations of a few inputs. Nothing is timed, so it is the same every run."""
    each = activation_bytes(module, sample)
    if sample.is_cuda:
        fits = torch.cuda.get_device_properties(sample.device).total_memory // (3 * each)
    else:
        # Below about 32 samples, reading the weights costs more than the cache saves.
        fits = max(_CPU_CACHE_FRIENDLY_BYTES // each, min(32, _CPU_MOST_BYTES // each))
    return min(_LARGEST_BATCH, 1 << max(fits, 1).bit_length() - 1)


def is_out_of_memory(error: BaseException | None) -> bool:
    while error is not None:
        words = ("out of memory", "can't allocate memory", "not enough memory")
        told = isinstance(error, RuntimeError) and any(w in str(error).lower() for w in words)
        if told or isinstance(error, MemoryError | torch.OutOfMemoryError):
            return True
        error = error.__cause__
    return False


@contextmanager
def suppress_unless_out_of_memory(kind: type[Exception]) -> Iterator[None]:
    """For a trial that may fail. A lack of memory says nothing of it, and needs a smaller batch."""
    try:
        yield
    except kind as error:
        if is_out_of_memory(error):
            raise


def halving_until_it_fits(work: Callable[[int], T], batch_size: int) -> tuple[T, int]:
    """What `work(batch_size)` returns, and the batch size at which the memory was enough."""
    while True:
        try:
            return work(batch_size), batch_size
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        if batch_size == 1:
            raise BenchError("Out of memory even one sample at a time. Try a smaller --image-size.")
        batch_size //= 2
        torch.cuda.empty_cache()
