"""Keeps one undefined derivative, as of a root at 0, from turning the whole gradient into NaN."""

from collections.abc import Iterable

from torch import Tensor

from .graph import steps_between


def keep_gradients_finite(outputs: Iterable[Tensor | None], x: Tensor) -> None:
    """Makes each operation between `x` and `outputs` pass back 0 in place of NaN or infinity."""
    for node in steps_between(x, outputs):
        node.register_hook(_zero_where_undefined)


def _zero_where_undefined(
    passed_back: tuple[Tensor | None, ...], _received: object
) -> tuple[Tensor | None, ...]:
    return tuple(None if part is None else part.nan_to_num(0, 0, 0) for part in passed_back)
