"""What the scheduler hands to a search. This dataclass may gain fields."""

from dataclasses import dataclass, field

from torch import Tensor

from .target import Loss


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One run for each row of the problem. A sample has a row for each class to try."""

    best: Tensor
    """[B, ...]: the point that has come nearest to evading so far."""
    classes: Tensor
    """[B]: the main label to get wrong, by its position among the main labels."""
    loss: Loss
    """To maximise. It aims at `classes` for a search that needs gradients, and else at any."""
    passes: int
    """How many calls of the target each row is allowed."""
    at_once: int = 1
    """How many queries for each row would fill a call. It does not depend on the batch size."""
    memory: dict[str, Tensor] = field(default_factory=dict)
    """Tensors [B, ...] that a search leaves here return with their samples. A new one has zeros."""
