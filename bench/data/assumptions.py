"""What a reader of the user's data had to assume, for a run to check against the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from .domain import Domain

Assumption = Literal["exclusive", "classes", "grey"]
"""Whether the main labels exclude each other; the order of the model's outputs; that images of one
channel are for a model that takes no colour."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Another layout of a module's inputs, which nothing that the user has stated rules out."""

    taken: str
    """The layout in use, as a clause: "its inputs are in the order b, a, c"."""
    other: str
    """This layout, in the same form."""
    advice: str
    """A sentence that names the setting which chooses."""
    inputs: Callable[[Tensor], Tensor]
    """Converts a batch from the layout in use to this one."""
    domain: Domain
    """The domain of the inputs in this layout."""
    as_likely: bool = False
    """Whether the user's files support it as much as the layout in use."""
