"""What one row is defended by: a defence or a stack `A+B`, perhaps at a rate of its own."""

from dataclasses import dataclass

from ..plugin.entries import Defense


@dataclass(frozen=True)
class DefenseSpec:
    parts: tuple[Defense, ...]
    """In the order in which they are applied."""
    rate: float | None = None
    """In place of the run's."""
    swept: bool = False
    """Whether that rate is one of several in `--reject-rate`, and was not typed for this row."""
    required: bool = True
    """Whether it was asked for by name. One of `--defense all` may be left out."""

    @property
    def name(self) -> str:
        """Without the rate."""
        return "+".join(part.name for part in self.parts)

    @property
    def row_name(self) -> str:
        return self.name if self.rate is None else f"{self.name}@{self.rate:g}"

    @property
    def title(self) -> str:
        title = " + ".join(part.title or part.name for part in self.parts)
        return title if self.rate is None else f"{title} at {100 * self.rate:g}%"

    @property
    def needs_data(self) -> bool:
        """A stack looks at its parts' answers on validation data."""
        return len(self.parts) > 1 or self.parts[0].needs_data

    @property
    def rival(self) -> str:
        """A stack has none."""
        return self.parts[0].rival if len(self.parts) == 1 else ""
