"""The arm for the last samples: those whose runs disagree by about as much as is left of the gap.

The other arms go down the ranking and stop where gains end. A near miss gains rarely and by luck,
so here all of them share each call, as many hops side by side, each from its sample's best point.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from ..batches import rows_where
from .objectives import Evasion
from .scheduler import FIRST_QUERIES, FULL_CALL, REACH, STANDARD_ROUNDS
from .searches import BASIN_HOPPING, LOCAL_SQUARE

_SPREADS = 4
"""A gap of up to so many times the spread of a sample's runs is in doubt."""
_WIDEST = 0.3
"""The largest gap of a near miss on a rugged loss, where runs that fail widen every spread."""
_FIRST_HOPS = 6
"""For each near miss in the first round, on average."""
_LEAST_CALL = 64
"""Hops that a call may hold however small the block, since all its samples may be near misses."""
_MOST_QUERIED = 16
"""The nearest so many also get Square, and down to a quarter of them while it closes nothing."""
_PROGRESS = 0.1
"""The share of a gap that a run must close for more to follow."""
_ANY_HELP = 0.02
"""The share of a gap by which Square must once have beaten the gradients."""


@dataclass
class NearMisses:
    objective: Evasion
    _owed: int = 0
    """Hops that the rounds so far allow and that have not run. Filling a call borrows some."""
    _queried: int = _MOST_QUERIED
    """How many of the nearest get Square in the next round."""
    _square_helps: bool = False
    """Until it does, its queries hardly grow. On a large image it may never."""
    _closed: float = 0.0
    """The most that one round's hops have closed of any gap. They may do so again."""
    _lasts_until: int = -1
    """The round after the last in which it broke a sample. Until then it runs all its hops."""

    def take_turn(self, round_: int) -> None:
        self._hop(round_)
        if self.objective.own.is_rugged():
            self._query(round_)

    def _hop(self, round_: int) -> None:
        """Without an evasion: a quarter of the round's calls, and half if they make progress."""
        view, rows = self.objective.own, self._in_doubt(round_)
        if len(rows) == 0:
            return
        # In a large block, a full call costs little beside what all its samples have had.
        full = min(FULL_CALL, len(view.best) // 3)
        hops = min(_FIRST_HOPS * len(rows), max(full, _LEAST_CALL))
        width = max(hops, full)
        self._owed = min(self._owed, 0) + hops * 2**round_
        calls, first = math.ceil(self._owed / width), self.objective.gaps(view)
        # The late rounds of a higher effort are for rare luck, which shows no progress first.
        share = 1 if round_ > STANDARD_ROUNDS else 1 / 4
        for done in range(calls):
            if len(rows) == 0 or (round_ > self._lasts_until and done >= share * calls):
                break
            before = self.objective.gaps(view)[rows]
            view.share_runs(BASIN_HOPPING, rows, width)
            self.objective.take_over(BASIN_HOPPING.name, view, rows)
            if self._gained(rows, before, round_):
                share = max(share, 1 / 2)
            self._owed, rows = self._owed - width, self._in_doubt(round_)
        self._closed = max(self._closed, float((first - self.objective.gaps(view)).max()))

    def _query(self, round_: int) -> None:
        """Square finds the last small changes, to values whose gradient is 0 or misleads."""
        view, rows = self.objective.own, self._in_doubt(round_)
        if len(rows) == 0:
            return
        before, order = self.objective.gaps(view)[rows].sort(stable=True)
        before, rows = before[: self._queried], rows[order[: self._queried]]
        queries = FIRST_QUERIES * 2 ** (round_ if self._square_helps else round_ // 3)
        self.objective.attempt(LOCAL_SQUARE, view, rows, queries, math.ceil(FULL_CALL / len(rows)))
        after = self.objective.gaps(view)[rows]
        self._square_helps |= bool((after < (1 - _ANY_HELP) * before).any())
        narrower = max(self._queried // 2, _MOST_QUERIED // 4)
        self._queried = _MOST_QUERIED if self._gained(rows, before, round_) else narrower

    def _gained(self, rows: Tensor, before: Tensor, round_: int) -> bool:
        """Whether any of those gaps has closed by enough. Notes an evasion."""
        gaps = self.objective.gaps(self.objective.own)[rows]
        if (gaps == 0).any():
            self._lasts_until = round_ + 1
        return bool((gaps < (1 - _PROGRESS) * before).any())

    def _in_doubt(self, round_: int) -> Tensor:
        view = self.objective.own
        # Whoever asks for more effort doubts the ranking, so further rounds go further down it.
        widening = 1 + max(0, round_ + 1 - STANDARD_ROUNDS) / 4
        # Where most samples' runs agree, a wide spread shows several maxima, one of them unseen.
        doubt = (_SPREADS * view.spread()).clamp_max(_WIDEST if view.is_rugged() else 1)
        doubt = doubt.clamp_min(min(REACH * self._closed, _WIDEST))
        gaps = self.objective.gaps(view)
        return rows_where((gaps > 0) & (gaps <= widening * doubt))
