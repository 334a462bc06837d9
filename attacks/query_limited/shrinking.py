"""From an evading point far away towards the clean one, by climbing in ever smaller balls.

It gets round flat ground near the clean input, and scores that saturate still have slopes at the
boundary. It is also how `minimal` uses scores.
"""

import math

from ..black_box.dct_basis import Spectrum
from ..black_box.jacobian import Jacobian
from ..black_box.queried_sample import Found, QueriedSample, Run, ask
from ..black_box.starts import bisect
from ..black_box.zoo import NAME, has_gained
from .surrogates import guided_zoo

_FIRST_CUT, _MOST_CUT, _LEAST_CUT = 0.1, 0.2, 0.004
"""The share of the last evasion's distance by which the next should be nearer."""
_BISECTIONS = 4


class Shrinking:
    def __init__(self, sample: QueriedSample, spectrum: Spectrum, outside: Found) -> None:
        self._sample, self._outside, self._cut = sample, outside, _FIRST_CUT
        self._jacobian = Jacobian(sample, spectrum, outside)
        self._inside: Found | None = None
        """The best point of the present ball."""
        self.is_done = False

    def run(self, queries: int) -> Run[None]:
        """Climbs for at most so many queries in the present ball, and then chooses the next."""
        sample, outside = self._sample, self._outside
        radius = max(sample.goal, outside.length * (1 - self._cut))
        radius = math.floor(radius) if sample.ball.counts else radius
        if radius <= 0:
            self.is_done = True
            return
        start, self._inside = self._inside, None
        if start is None:
            start = yield from ask(NAME, sample.project(outside.point, radius))
        at = start
        if not sample.hides_target(start):
            at = yield from guided_zoo(sample, self._jacobian, start, radius, queries)
        if at.evades and at.length < outside.length * (1 - _LEAST_CUT / 2):
            self._outside = yield from bisect(sample, NAME, at, _BISECTIONS)
            self._cut = min(1.5 * self._cut, _MOST_CUT)
        elif not at.evades and has_gained(start.merit(), at.merit()):
            self._inside = at
        else:
            self._cut /= 4
            self.is_done = self._cut < _LEAST_CUT or radius == sample.goal or sample.ball.counts
