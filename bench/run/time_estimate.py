"""How much of a run is done, and how long the rest will take."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from .shard import Shard

_CLEAN_WEIGHT = 1e-3


@dataclass
class Forecast:
    """Estimates a shard's cost from the most similar finished ones, resumed ones included."""

    shards: Sequence[Shard]
    usual_passes: float
    """For each sample, until a shard has shown better."""
    _costs: dict[int, tuple[float, float]] = field(default_factory=dict)
    """The seconds and the passes that each sample of a finished shard took."""
    _fresh_seconds: float = 0.0
    _fresh_elapsed: float = 0.0

    def finished(self, shard: Shard, records: pa.Table, elapsed: float | None = None) -> None:
        """`elapsed` is the time since this command began, if it was this one that ran the shard."""
        seconds, passes = (records[name].to_numpy() for name in ("seconds", "forward"))
        lines = max(1, np.count_nonzero(passes))
        self._costs[id(shard)] = float(seconds.max(initial=0)), float(passes.sum() / lines)
        if elapsed is not None:
            self._fresh_seconds += self._costs[id(shard)][0] * _size(shard)
            self._fresh_elapsed = elapsed

    def at(self, running: dict[int, int]) -> tuple[float, float | None]:
        """The share that is done, and the seconds left if anything is known of those.

        `running` has the passes so far of the shards at work, by their `id`.
        """
        known: dict[tuple[object, ...], list[tuple[float, float]]] = {}
        for shard in self.shards:
            cost = self._costs.get(id(shard), (0.0, 0.0))
            for kind in _kinds(shard) if _searches(shard) and cost[0] else ():
                known.setdefault(kind, []).append(cost)
        means = {kind: np.mean(costs, 0) for kind, costs in known.items()}
        done = left = 0.0
        for shard in self.shards:
            like = (means[kind] for kind in _kinds(shard) if kind in means)
            seconds, usual = next(like, (1.0, self.usual_passes))
            weight = seconds * _size(shard) * (1 if _searches(shard) else _CLEAN_WEIGHT)
            share = float(id(shard) in self._costs)
            if id(shard) in running and not share:
                expected = running[id(shard)] / max(1.0, usual * _size(shard))
                share = expected / (1 + expected**4) ** 0.25  # an overrun slows down, short of 1
            done, left = done + share * weight, left + (1 - share) * weight
        # Workers, or another machine than the last time, show in this command's own pace.
        pace = self._fresh_elapsed / self._fresh_seconds if self._fresh_seconds else 1
        return done / max(done + left, 1e-30), left * pace if means else None


def _size(shard: Shard) -> int:
    return shard.stop - shard.start


def _searches(shard: Shard) -> bool:
    return shard.attack is not None and shard.eps > 0


def _kinds(shard: Shard) -> list[tuple[object, ...]]:
    """From the closest likeness to the loosest."""
    traits = (shard.attack_name, shard.source, shard.eps)
    return [traits[:count] for count in (3, 2, 1, 0)]
