"""How one figure moved, sample by sample."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from .curves import beyond
from .statistics import paired_interval


@dataclass(frozen=True)
class Change:
    """A share of the samples, paired between a baseline and a run, or between two models."""

    samples: int
    before: float
    lost: float
    gained: float
    noise: float = 0.0
    """For a randomised row, twice the standard error that its draws give the change, in points."""

    @classmethod
    def between(cls, before: np.ndarray, now: np.ndarray, noise: float = 0.0) -> "Change":
        """Each sample counts as 1 or 0, or with its chance."""
        before, now = before.astype(float), now.astype(float)
        lost, gained = ((a - b).round(9).clip(0).sum() for a, b in ((before, now), (now, before)))
        return cls(len(before), float(before.sum()), float(lost), float(gained), noise)

    def direction(self, tolerance: float) -> int:
        """1 for a rise and −1 for a fall of more than the tolerance, and else 0."""
        return int(np.sign(self.points)) if abs(self.points) > tolerance + self.noise else 0

    @property
    def percents(self) -> tuple[float, float]:
        now = self.before - self.lost + self.gained
        return 100 * self.before / self.samples, 100 * now / self.samples

    @property
    def points(self) -> float:
        return 100 * (self.gained - self.lost) / self.samples

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided."""
        lost, gained = round(self.lost), round(self.gained)
        return min(1.0, 2 * float(bdtr(min(lost, gained), lost + gained, 0.5)))

    @property
    def interval(self) -> tuple[float, float]:
        return paired_interval(round(self.lost), round(self.gained), self.samples)


def widest_gap(before: np.ndarray, now: np.ndarray, tolerance: float) -> tuple[Change, float]:
    """Where two curves of these distances part most, and that radius. A fall that fails is first.

    A steep curve moves by many points when its distances move by rounding, so the higher one is
    read `tolerance` percent further out.
    """
    stretch = 1 + tolerance / 100

    def widest(higher: np.ndarray, lower: np.ndarray) -> float:
        radii = np.unique(np.append(lower[lower < np.inf], 0))
        return float(radii[np.argmax(beyond(higher, stretch * radii) - beyond(lower, radii))])

    down, up = widest(before, now), widest(now, before)
    fall = Change.between(before > stretch * down, now > down)
    rise = Change.between(before > up, now > stretch * up)
    falls = fall.direction(tolerance) < 0 or -fall.points >= rise.points
    return (fall, down) if falls else (rise, up)
