"""What a rule needs in order to be mined."""

from dataclasses import dataclass

from ...errors import BenchError

FALSE_DISCOVERY = 0.01
"""The chance of any rule among independent labels. Each test gets its share (Bonferroni)."""


@dataclass(frozen=True)
class Thresholds:
    support: int = 5
    """The rows that must bear a rule out."""
    tolerance: float = 0.005
    """The share of the rows to which a rule applies that may break it."""

    def __post_init__(self) -> None:
        if self.support < 1:
            raise BenchError(f"--support {self.support}: give a number of rows, at least 1.")
        if not 0 <= self.tolerance < 0.5:
            raise BenchError(
                f"--tolerance {self.tolerance:g}: give a share from 0 to below 0.5, as in 0.02."
            )
