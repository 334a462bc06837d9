"""One line of the gallery: a defence, and how an expert who has read its code attacks it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

import bench

from .networks import Networks

StandIn = Callable[[Tensor], Tensor | bench.Output]
"""A differentiable function from inputs to logits, and to a margin if the defence rejects."""


@dataclass(frozen=True, kw_only=True)
class Exhibit:
    name: str
    source: str
    """Where the defence, or its kind, was proposed and where it was broken."""
    build: Callable[[Networks], nn.Module]
    """The defended model. It is all that AutoAttack and bench are given."""
    attack: str
    """The expert attack, in a few words."""
    stand_ins: Callable[[Any], Sequence[StandIn]]
    """From the defended model to the BPDA stand-ins that the expert attack runs PGD on."""
    randomised: bool = False
    held_out: bool = False
    """Whether it was written after bench's attack was finished."""


def backward_as(value: Tensor, smooth: Tensor) -> Tensor:
    """`value` with the gradient of `smooth`: BPDA (Athalye et al. 2018, §4.1)."""
    return value.detach() + (smooth - smooth.detach())
