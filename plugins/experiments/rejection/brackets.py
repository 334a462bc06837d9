"""What certificates settle: whether the rules or confidence is better against any attacker."""

from collections.abc import Sequence
from typing import NamedTuple

import bench

from .benchmarks import BASELINE
from .runs import Run

RULES = "kb-reject"


class Bracket(NamedTuple):
    """The true robust accuracy lies within it, in percent."""

    certified: float
    worst_case: float

    def __str__(self) -> str:
        return f"{self.certified:.1f} to {self.worst_case:.1f}"


class Duel(NamedTuple):
    """Of one trained model."""

    model: str
    seed: int
    baseline: Bracket
    rules: Bracket

    @property
    def winner(self) -> str:
        if self.baseline.certified > self.rules.worst_case:
            return BASELINE
        return RULES if self.rules.certified > self.baseline.worst_case else ""


def duel_of(model: str, seed: int, attacked: Run, certified: Run) -> Duel:
    """An evasion counts whichever of the two runs found it."""

    def bracket(defense: str) -> Bracket:
        held = attacked.held(defense) * certified.held(defense)
        return Bracket(100 * certified.proved(defense).mean(), 100 * held.mean())

    return Duel(model, seed, bracket(BASELINE), bracket(RULES))


def section(duels: Sequence[Duel]) -> list[str]:
    if not duels:
        return []
    lines = [
        {
            "model": duel.model,
            "seed": str(duel.seed),
            BASELINE: str(duel.baseline),
            RULES: str(duel.rules),
            "certainly better": duel.winner or "undecided",
        }
        for duel in duels
    ]
    about = (
        "From the certified accuracy to the worst case. No attacker can go below the first figure, "
        "so where two ranges do not overlap, their order is certain for that model and those "
        "samples. It says nothing of other samples or seeds."
    )
    return ["## What is certain", about, bench.markdown_table(lines)]
