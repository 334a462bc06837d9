"""The steps of a backward pass."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor


def steps_between(x: Tensor, outputs: Iterable[Tensor | None]) -> dict[Any, None]:
    """The autograd nodes through which a gradient passes from `outputs` to `x`, last first."""
    waiting = [output.grad_fn for output in outputs if output is not None]
    seen: dict[Any, None] = {}
    while waiting:
        node = waiting.pop()
        if node is not None and node is not x.grad_fn and node not in seen:
            seen[node] = None
            waiting += [earlier for earlier, _ in node.next_functions]
    return seen
