"""One column of a table, and what an attacker may do to it."""

from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["real", "integer", "category"]
May = Literal["change", "rise", "fall", "stay"]


@dataclass(frozen=True)
class Feature:
    """Its *value* is a number in its own units or, for a category, a position in `categories`."""

    name: str
    kind: Kind
    bounds: tuple[float, float]
    may: May = "change"
    categories: tuple[Any, ...] = ()

    @property
    def width(self) -> int:
        """How many of a module's inputs it takes."""
        return len(self.categories) or 1

    @property
    def span(self) -> float:
        """The change that counts as 1."""
        return 1.0 if self.categories else self.bounds[1] - self.bounds[0] or 1.0

    @property
    def moves(self) -> bool:
        return self.may != "stay" and self.bounds[0] < self.bounds[1]
