"""What the host hands to a certifier, and what it gets back. These may gain fields."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..entry import Entry
from ..threat.ball import Ball
from ..threat.criterion import Criterion
from .problem import Budget
from .trees import Trees

_traced = ContextVar("traced", default=False)
_shipped = ContextVar("shipped", default=False)


def is_traced() -> bool:
    """Whether a module should run the version of itself that certificates are proved on."""
    return _traced.get() or torch.compiler.is_exporting()


@contextmanager
def as_traced() -> Iterator[None]:
    token = _traced.set(True)
    try:
        yield
    finally:
        _traced.reset(token)


def is_shipped() -> bool:
    """Whether it is traced for `--export`. A step that only helps a certifier is then left out."""
    return _shipped.get()


@contextmanager
def as_shipped() -> Iterator[None]:
    token = _shipped.set(True)
    try:
        yield
    finally:
        _shipped.reset(token)


@dataclass(frozen=True, kw_only=True)
class Activation(Entry):
    """An elementwise operation that a certifier may bound. Its name is torch's, such as "mish"."""

    inflections: tuple[float, ...] | Callable[..., tuple[float, ...] | None]
    """It is continuous, and convex or concave between these points.

    A function gets the operation's other arguments, and returns None for those that it declines.
    """
    saturates: bool = False
    """Whether float32 stays within a millionth of it however large its argument is, as for tanh."""

    def __post_init__(self) -> None:
        if not callable(self.inflections):
            object.__setattr__(self, "inflections", tuple(map(float, self.inflections)))


@dataclass(frozen=True, kw_only=True)
class Claim:
    """That every input of the domain within `reach` of each sample is right or rejected."""

    x: Tensor
    """[B, ...]: samples that are correct when clean, and that no attack has evaded."""
    y: Tensor
    labels: Criterion
    ball: Ball
    model: nn.Module
    """The judged view, from inputs to scores or to an `Output`. Never change it."""
    margin: nn.Module | None
    """A `Rejector`'s module from those scores to margins. Never change it."""
    budget: Budget
    params: Any
    seed: int = 0
    """The run's, for a certifier that draws."""
    batch_size: int = 32
    """The judge runs the model on batches of any size up to this."""
    activations: tuple[Activation, ...] = ()
    """Those that plugins have registered."""
    trees: Trees | None = None
    """Those that `model` is made of, if it is the user's model itself and not a defence."""

    def traced(self) -> AbstractContextManager[None]:
        """Inside it, `model` runs what `torch.export` sees: an ONNX file's torch version, say."""
        return as_traced()

    @property
    def reach(self) -> Tensor:
        """[B], in float64: each sample's radius, with the judge's slack. On the CPU for MPS."""
        device = "cpu" if self.x.is_mps else self.x.device
        reach = self.ball.reach
        reach = reach.to(device) if isinstance(reach, Tensor) else reach
        return self.x.new_zeros(len(self.x), device=device).double() + reach


@dataclass(frozen=True)
class Certificates:
    certified: Tensor
    """[B]: true only where the claim holds beyond doubt."""
    proposals: Tensor | None = None
    """Like `ball.origin_of(x)`: a point of the ball that may evade, or else the clean one."""
