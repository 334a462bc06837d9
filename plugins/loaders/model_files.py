"""What the loaders of model files share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import bench

TRAIN_MODE = (
    "{path} was exported in train mode: its {layer} is switched on. "
    "Call model.eval(), and export it again."
)
SEVERAL_INPUTS = (
    "{path} takes {count} inputs ({names}), and several inputs are not supported. "
    "Export a module whose forward takes the samples alone, and supplies the rest."
)
TEXT = (
    "Text is not supported, since ε is no distance between words or token ids. For attacks on "
    "words, use a tool such as TextAttack."
)


def ends_in(*suffixes: str) -> Callable[[Any], bool]:
    return lambda source: isinstance(source, str) and source.lower().endswith(suffixes)


def file_named(source: str) -> Path:
    if not (path := Path(source).expanduser()).is_file():
        raise bench.BenchError(f"There is no file {source}. Check the path.")
    return path


def in_batches(function: Callable[[Tensor], Any], x: Tensor, size: int | None) -> Any:
    """For a function that takes `size` inputs and no other number, and returns some tensors."""

    def outputs(part: Tensor) -> Any:
        made = function(part)
        return tree_map_only(Tensor, _with_batch_axis, made) if len(part) == 1 else made

    def joined(*parts: Any) -> Any:
        if not isinstance(parts[0], Tensor) or parts[0].ndim == 0:
            return parts[0]
        return torch.cat(parts)[: len(x)]

    if size is None or size == len(x):
        return outputs(x)
    filled = torch.cat([x, *[x[:1]] * (-len(x) % size)])
    return tree_map(joined, *map(outputs, filled.split(size)))


def _with_batch_axis(output: Tensor) -> Tensor:
    """A graph for one input may have squeezed it away."""
    return output[None] if output.ndim < 2 and output.shape != (1,) else output


def some_inputs(count: int, shape: Sequence[int], domain: bench.Domain) -> Tensor:
    """Random valid inputs."""
    x = torch.rand(count, *shape, generator=torch.Generator().manual_seed(0))
    return domain.nearest(domain.limits(x)[0] + x * domain.width(x))


@torch.no_grad()
def agree(fixed: nn.Module, free: nn.Module, x: Tensor) -> bool:
    """Whether a graph still gives the same outputs after its fixed batch size was removed."""
    try:
        expected = _tensors(fixed(x.clone()))
        parts = zip(_tensors(free(x[:1].clone())), _tensors(free(x[1:].clone())), strict=True)
        seen = [torch.cat(pair) for pair in parts]
    except Exception:  # the fixed one is then used, and the host reports any fault of its own
        return False
    return all(map(_is_near, seen, expected))


def _is_near(seen: Tensor, expected: Tensor) -> bool:
    if seen.shape != expected.shape:
        return False
    finite = expected.isfinite()  # the log of a saturated softmax is not
    if not seen[~finite].allclose(expected[~finite], equal_nan=True):
        return False
    return bool((seen - expected)[finite].norm() <= 1e-5 * expected[finite].norm())


def _tensors(returned: Any) -> list[Tensor]:
    return [one.float() for one in tree_leaves(returned) if isinstance(one, Tensor) and one.ndim]


def untrusted(path: Path, cause: str) -> bench.BenchError:
    return bench.BenchError(
        f"{path} could run code: {cause}. If you trust the file as you would a Python file, "
        "add --trust-model."
    )
