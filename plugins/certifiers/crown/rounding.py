"""A bound on float32's rounding, for any order of summation (Higham 2002, section 3.1).

Sums and products by constants, in which no value is rounded more than n times, are off by at most
γₙ = n·u / (1 − n·u) times what they would give if every value and constant were positive.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

import bench

LARGEST = 2.0**60
"""No value or constant may be larger, so that no product of two overflows."""
_UNIT = torch.finfo(torch.float32).eps / 2
# A result or constant under float32's smallest normal number may be lost altogether.
_UNDERFLOW = torch.finfo(torch.float32).tiny * LARGEST / _UNIT


class Rounding(NamedTuple):
    """The float32 rounding that a value has gathered since the last layer."""

    steps: int
    """The most times that any one summand was rounded."""
    constants: Tensor
    """The value's bias in absolute terms, as if no constant had cancelled another."""

    def after(self, steps: int) -> "Rounding":
        return Rounding(self.steps + steps, self.constants + _UNDERFLOW)

    def error(self, summands: Tensor) -> Tensor:
        """The bound, given the sum of the sizes of the terms that depend on the input."""
        # One more step covers the certifier's own float64, which is 2²⁹ times finer.
        share = (self.steps + 1) * _UNIT
        gamma = share / (1 - share) if share < 1 else math.inf
        return gamma * (summands + self.constants)


def sizes(constants: Tensor) -> Tensor:
    """The absolute values, which must not exceed `LARGEST`."""
    found = constants.abs()
    if not (found <= LARGEST).all():
        raise bench.NotApplicable(
            f"the model has a constant of size {float(found.max()):.2g}, and float32 may "
            f"overflow from {LARGEST:.0e} on"
        )
    return found
