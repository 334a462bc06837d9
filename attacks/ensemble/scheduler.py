"""The race between searches, which decides which of them works on which samples, and how long.

An arm is a search on a view. Samples are ranked by their gap: the share of the way to an evasion
that is left. Each round gives every arm twice the passes of the last. An arm goes down the ranking
for as long as it gains, so one that works stays wide, and one that does not soon costs little.

Nothing in a round depends on how many will follow, so more effort can only add evasions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from torch import Tensor

from bench import Search

from ..batches import rows_where
from .searches import FOR_RUGGED_LOSSES, LOCAL_SQUARE
from .state import SearchState

STANDARD_ROUNDS = 5
"""By then an arm has had about 900 steps for a sample, which is what APGD-T takes."""
_STILL_GAINING = 0.02
"""A last round that breaks this share of the samples leaves the figure unsettled."""
_OVERTIME = 2
"""Rounds that such gains can earn. With them the race costs about four times as much."""
_FIRST_PASSES = 30
"""Two runs of 15 steps, about the fewest in which APGD's step size settles."""
FIRST_QUERIES = 4 * _FIRST_PASSES
"""A query costs about a third of a gradient and learns less, so a search by queries gets more."""
_QUERIES_WITHOUT_GRADIENTS = 12 * _FIRST_PASSES
"""Where no view has a gradient, they also get its share. The last round then outlasts Square."""
_FIRST_WIDTH = 2
"""Times the root of the unbroken samples. A narrower first chunk would miss scattered gains."""
_SPREADS_IN_PLAY = 10
"""A search that only gets over bumps in the loss must gain before it tries a larger gap."""
_FLOOR = 1 / 4
"""Times that root: 1% of a block of 500, and more of a smaller one, whose ranking is less sure."""
_NARROWING = 3
"""Above 2, so that an arm that gains nothing costs less in each round, though its passes double."""
_WIDTH_PER_GAIN = 6
"""An arm that gains on one sample in so many stays as wide, wherever in the ranking they were."""
REACH = 2.5
"""Times the most that an arm has lately closed of a gap. Twice the passes seldom close more."""
_NEAR_MISS = 0.25
"""A gap that a lucky restart can close. It halves with each round, in which luck had its turn."""
_HEADWAY = 0.1
"""An arm that gains nothing, and closes less of any gap, rests until the last standard round."""
_NO_PROGRESS = 0.9999
"""A gap that the runs agree on only because none of them has moved."""
FULL_CALL = 144
"""Inputs. It keeps a GPU busy, and is fixed so that no outcome depends on the batch size."""


class Objective(Protocol):
    """What the race is for."""

    gain: float
    """How much of a gap a run must close to count as a gain, if it does not close all."""

    def gaps(self, view: SearchState) -> Tensor:
        """[B]: about 1 without any progress, and 0 where nothing is left to do."""

    def attempt(
        self, search: Search, view: SearchState, rows: Tensor, passes: int, at_once: int = 1
    ) -> None:
        """Runs the search on the view. Each of those samples has so many passes and inputs."""


class Entry(NamedTuple):
    """A view in the race."""

    view: SearchState
    searches: Sequence[Search]
    trusts_gaps: bool


@dataclass
class Arm:
    search: Search
    view: SearchState
    passes: int
    """For each sample in the first round."""
    trusts_gaps: bool
    """Whether a large gap shows that a sample is out of its reach."""
    starts_on_all: bool = False
    far_end: bool = False
    resting: bool = False
    """Whether its last turn made no headway."""
    first_gaps: Tensor | None = None
    """The far end keeps to these, since a masked sample leaves it as soon as queries gain."""
    width: int = 0
    """Its first chunk in the next round."""
    closed: list[float] = field(default_factory=list)
    """The most that each of its rounds has closed of any gap."""


class FreeArm(Protocol):
    """An arm that chooses its own samples."""

    def take_turn(self, round_: int) -> None: ...


Arms = Sequence[Arm | FreeArm]


def rounds_for(effort: float) -> int:
    """One more for each doubling of the effort, and at least one."""
    return max(1, STANDARD_ROUNDS + math.ceil(math.log2(effort)))


def arms_of(entries: list[Entry]) -> list[Arm]:
    """The views take turns, each with its next search. The system's own comes first."""
    plain = [entry.view for entry in entries if not entry.view.routed]
    has_gradient = any(view.has_gradient for view in plain)
    queries = FIRST_QUERIES if has_gradient else _QUERIES_WITHOUT_GRADIENTS
    # A query to a view that averages draws costs as many passes, so it is a last resort.
    queried = [view for view in plain if view.draws == 1 or not has_gradient]
    # Every view has the same decisions.
    asked = {"scores": queried, "decisions": queried[:1]}
    turns = []
    for view, searches, trusts_gaps in entries:
        for turn, search in enumerate(searches):
            if search.needs == "gradients" and view.has_gradient:
                # Restarts break some samples that rank far down, so these two try all.
                wide = (turn == 0 or search.name == "apgd") and not view.routed
                arm = Arm(search, view, _FIRST_PASSES, trusts_gaps, wide or not trusts_gaps)
                turns.append((turn, arm))
            elif any(view is one for one in asked.get(search.needs, ())):
                turns.append((turn, Arm(search, view, queries, trusts_gaps, not trusts_gaps)))
    turns.sort(key=lambda pair: (pair[1].search.needs != "gradients", pair[0]))
    return [arm for _, arm in turns]


def far_end_arm(search: Search, view: SearchState) -> Arm:
    """A search by queries that starts from the largest gaps, where masked gradients leave them."""
    return Arm(search, view, FIRST_QUERIES, trusts_gaps=True, far_end=True)


def race(objective: Objective, arms: Arms, rounds: range, everyone: bool = False) -> None:
    """With `everyone`, each arm takes every unbroken sample in every round."""
    for round_ in rounds:
        for arm in arms:
            if not isinstance(arm, Arm):
                arm.take_turn(round_)
            elif len(unbroken := rows_where(objective.gaps(arm.view) > 0)) == 0:
                return
            elif not everyone:
                _take_turn(objective, arm, unbroken, round_)
            elif not arm.far_end:
                objective.attempt(arm.search, arm.view, unbroken, arm.passes * 2**round_)


def race_until_settled(objective: Objective, arms: Arms, rounds: int) -> int:
    """Returns the number run. A full race goes on while its last round broke many samples."""
    view = next(arm.view for arm in arms if isinstance(arm, Arm))
    for round_ in range(rounds + _OVERTIME if rounds >= STANDARD_ROUNDS else rounds):
        unbroken = objective.gaps(view) > 0
        race(objective, arms, range(round_, round_ + 1))
        broken = unbroken & (objective.gaps(view) == 0)
        if round_ + 1 >= rounds and broken.sum() < _STILL_GAINING * len(broken):
            break
    return round_ + 1


def _take_turn(objective: Objective, arm: Arm, rows: Tensor, round_: int) -> None:
    """Goes down the ranking in doubling chunks, for as long as the later half gains."""
    root, gaps = math.sqrt(len(rows)), objective.gaps(arm.view)
    # Whoever asks for more effort doubts the ranking, so further rounds go further down it.
    further = max(0, round_ + 1 - STANDARD_ROUNDS)
    floor = (1 + further) * math.ceil(_FLOOR * root)
    if arm.first_gaps is None:
        arm.first_gaps = gaps
    if round_ == 0 and not arm.far_end:
        arm.width = _first_width(arm, gaps, rows)
    if arm.trusts_gaps and not further:
        rows = rows[_within_reach(arm, gaps, round_)[rows]]
    ranking = rows[(-arm.first_gaps if arm.far_end else gaps)[rows].argsort(stable=True)]

    # At the far end, any headway by queries shows that the gradient misleads.
    gain = min(objective.gain, _HEADWAY) if arm.far_end else objective.gain
    done, gains, deepest, most = 0, 0, 0, 0.0
    while done < len(ranking):
        chunk = ranking[done : done + max(floor, arm.width, done)]
        # Runs that make headway keep their length. Queries lose nothing by filling a call.
        fills = arm.trusts_gaps and (arm.resting or arm.search.needs == "scores")
        at_once = math.ceil(min(FULL_CALL, len(gaps)) / len(chunk)) if fills else 1
        objective.attempt(arm.search, arm.view, chunk, arm.passes * 2**round_, at_once)
        closed = gaps[chunk] - objective.gaps(arm.view)[chunk]
        gained = rows_where(closed >= gaps[chunk].clamp_max(gain))
        if len(gained):
            gains, deepest = gains + len(gained), done + int(gained.max()) + 1
        done, most = done + len(chunk), max(most, float(closed.max()))
        if deepest <= done // 2:
            break
    arm.width = max(deepest, _WIDTH_PER_GAIN * gains, arm.width // _NARROWING)
    if done or not arm.resting:
        arm.closed.append(most)
    # The last thousandths of a gap take long runs, which a resting arm would not get.
    halved = (objective.gaps(arm.view) < gaps / 2).any()
    arm.resting = gains == 0 and most < _HEADWAY and not halved


def _first_width(arm: Arm, gaps: Tensor, rows: Tensor) -> int:
    if arm.starts_on_all:
        return len(rows)
    width = math.ceil(_FIRST_WIDTH * math.sqrt(len(rows)))
    if arm.search in (*FOR_RUGGED_LOSSES, LOCAL_SQUARE):
        in_play = (gaps <= _SPREADS_IN_PLAY * arm.view.spread()) | (gaps > _NO_PROGRESS)
        return min(width, int(in_play[rows].sum()))
    return width


def _within_reach(arm: Arm, gaps: Tensor, round_: int) -> Tensor:
    """[B]: the samples that an arm which trusts the gaps may take in a standard round."""
    if round_ == 0:
        is_of_use = arm.search not in FOR_RUGGED_LOSSES or arm.view.is_rugged()
        return gaps > (0 if is_of_use else _NO_PROGRESS)
    if arm.resting and round_ + 1 < STANDARD_ROUNDS:
        return gaps < 0
    luck = 0 if arm.far_end or arm.resting else _NEAR_MISS / 2**round_
    return gaps <= max(luck, REACH * max(arm.closed[-2:]))
