"""Models a pipeline's preprocessing by probing it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .inputs import Inputs

_CHECKS = 256
_TOLERANCE = 1e-5
_WIDEST = 8192
"""The most inputs, since each is probed with a sample of its own."""


class Preprocessing:
    """From inputs [B, width] to the *columns* [B, k] that the classifier gets."""

    def __init__(self, inputs: Inputs, steps: list[Any]) -> None:
        self.inputs, self.steps = inputs, steps
        self.base = inputs.existing(inputs.low[None])
        self.can_be_probed = inputs.width <= _WIDEST

    def __call__(self, x: Tensor) -> np.ndarray:
        return np.asarray(self.inputs.call(self._transformed, x), np.float64)

    def into(self, method: Callable[[Any], Any], x: Tensor) -> Any:
        """What a method of the classifier returns for the columns, as the steps hand them on."""
        return self.inputs.call(lambda given: method(self._transformed(given)), x)

    @cached_property
    def checks(self) -> tuple[Tensor, np.ndarray]:
        """Random inputs on which to test the probed model, and their columns."""
        x = self.inputs.random(_CHECKS)
        return x, self(x)

    @cached_property
    def raised(self) -> np.ndarray:
        """[width, k]: the columns at `base` with one input at its highest, or one category."""
        inputs, x = self.inputs, self.base.repeat(self.inputs.width, 1)
        if (table := inputs.table) is not None:
            x[(table.owner[:, None] == table.owner) & table.is_category[table.owner]] = 0
        x.diagonal().copy_(inputs.high)
        return self(x)

    @cached_property
    def affine(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A matrix [width, k] and an offset [k] that do the same, if there are any."""
        if not self.can_be_probed:
            return None
        ends = torch.stack([self.inputs.low, self.inputs.high])
        start, (low, high) = self(self.base)[0], self.inputs.numbers(ends)
        span = high - low
        matrix = (self.raised - start) / np.where(span > 0, span, 1)[:, None]
        offset = start - self.inputs.numbers(self.base)[0] @ matrix
        x, expected = self.checks
        error = np.abs(self.inputs.numbers(x) @ matrix + offset - expected)
        return (matrix, offset) if (error <= _TOLERANCE * np.abs(expected).max(0)).all() else None

    def _transformed(self, given: Any) -> Any:
        for step in self.steps:
            given = step.transform(given)
        return given
