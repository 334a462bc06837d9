"""What the loaders of model files share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import bench

TRAIN_MODE = (
    "{path} was exported in train mode: its {layer} is switched on. "
    "Call model.eval(), and export it again."
)
SEVERAL_INPUTS = (
    "{path} takes {count} inputs ({names}), but a classifier takes one. "
    "Export a module whose forward takes the samples alone, and supplies the rest."
)


def ends_in(*suffixes: str) -> Callable[[Any], bool]:
    return lambda source: isinstance(source, str) and source.lower().endswith(suffixes)


def file_named(source: str) -> Path:
    if not (path := Path(source).expanduser()).is_file():
        raise bench.BenchError(f"There is no file {source}. Check the path.")
    return path


def in_batches(function: Callable[[Tensor], Tensor], x: Tensor, size: int | None) -> Tensor:
    """For a function that takes `size` inputs and no other number."""

    def scores(part: Tensor) -> Tensor:
        made = function(part)  # a graph for one input may have squeezed the batch away
        return made.reshape(1, -1) if len(part) == 1 and made.ndim < 2 else made

    if size is None or size == len(x):
        return scores(x)
    filled = torch.cat([x, *[x[:1]] * (-len(x) % size)])
    return torch.cat([scores(part) for part in filled.split(size)])[: len(x)]


@torch.no_grad()
def agree(fixed: nn.Module, free: nn.Module, size: int, setup: bench.LoaderSetup) -> bool:
    """Whether a graph that was freed of its batch size still gives the same scores."""
    domain, x = setup.dataset.domain, torch.rand(size + 2, *setup.input_shape)
    try:
        x = domain.limits(x)[0] + x * domain.width(x)
        expected = fixed(x.clone())
        seen = torch.cat([free(x[:1].clone()), free(x[1:].clone())])
    except Exception:  # the fixed one is then used, and the host reports any fault of its own
        return False
    return seen.shape == expected.shape and (seen - expected).norm() <= 1e-5 * expected.norm()
