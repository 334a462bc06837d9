"""One feature of tabular data, and what an attacker may do to it."""

import math
from dataclasses import asdict, dataclass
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
    """None among them is a missing value."""
    offset: float = 0.0
    """What is taken off its values and bounds, where float32 is too coarse for them as they are."""
    missing: bool = False
    """Whether some samples lack this number. They have the value `gap`, which attacks keep."""

    @property
    def record(self) -> dict[str, Any]:
        """The constructor's arguments, for JSON."""
        fields = asdict(self) | {"bounds": list(self.bounds), "categories": list(self.categories)}
        return {k: v for k, v in fields.items() if v or k not in ("offset", "missing")}

    @property
    def gap(self) -> float:
        """The value that encodes "missing": well below the bounds, even in float32."""
        low = self.bounds[0]
        gap = low - max(self.span, abs(low) / 1024)
        return math.floor(gap) if self.kind == "integer" else gap

    @property
    def floor(self) -> float:
        """A value below this is missing."""
        return (self.gap + self.bounds[0]) / 2 if self.missing else -math.inf

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of its inputs."""
        return tuple(f"{self.name}={category}" for category in self.categories) or (self.name,)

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
