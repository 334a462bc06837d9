"""The ledger of an attack that seeks, of all wrong answers, the one with the least margin."""

import torch
from torch import Tensor

from ..threat.output import Output
from .ledger import Ledger

_BROKEN = 1e30
"""The merit of a query that was answered with NaN. It is kept, for the judge to report."""


class MarginLedger(Ledger):
    """For one row. It keeps a query that is wrong beyond rounding, whether accepted or not."""

    def least_margins(self) -> Tensor:
        """[samples]: of the kept queries; inf where there is none."""
        self.backlog.settle()
        return -self._merit[0]

    def note(
        self, x: Tensor, output: Output, samples: Tensor, source: int | None, stand_in: int
    ) -> None:
        (scores, margin), (module,) = output, self.margins
        wrongness = self._criterion.wrongness(scores, self._y.index_select(0, samples))
        wrong = ~(wrongness <= self._criterion.clearance(scores))
        if x.is_cpu and not wrong.any():
            return
        if margin is None:
            assert module is not None
            margin = module(scores)
        merit = (-margin).nan_to_num(_BROKEN, _BROKEN, _BROKEN).masked_fill(~wrong, -torch.inf)
        self._keep(0, x, merit.to(self._merit), samples, stand_in)
