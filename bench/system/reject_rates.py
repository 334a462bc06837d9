"""A defence with a reject rate of its own, typed as NAME@RATE."""

from dataclasses import dataclass

from ..errors import BenchError
from ..plugin.entries import Defense


@dataclass(frozen=True, kw_only=True)
class _Rated(Defense):
    rate: float


def at_rate(defense: Defense, typed: str) -> Defense:
    try:
        rate = float(typed[:-1]) / 100 if typed.endswith("%") else float(typed)
    except ValueError:
        rate = -1
    if not 0 <= rate < 1:
        raise BenchError(
            f"{defense.name}@{typed}: after the @, give the share of clean data that it may "
            "reject, from 0 to below 1, as in @0.2."
        )
    return _Rated(**vars(defense), rate=rate)


def own_rate(defense: Defense) -> float | None:
    return defense.rate if isinstance(defense, _Rated) else None


def row_name(defense: Defense) -> str:
    return f"{defense.name}@{defense.rate:g}" if isinstance(defense, _Rated) else defense.name
