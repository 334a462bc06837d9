"""Rejection as one more class, so that an attack on a plain classifier can seek it."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..threat.criterion import Criterion
from ..threat.output import Output
from .view import Pass, View


@dataclass(frozen=True)
class RejectionClass:
    """Its score is last. It wins, or is on, exactly where the system rejects."""

    real: Criterion
    scale: float
    """From the margin's units to those of the scores."""

    @classmethod
    def like(cls, clean: Output, y: Tensor, real: Criterion) -> "RejectionClass":
        """As far from the typical clean sample as its nearest wrong answer is."""
        assert clean.margin is not None
        lead, room = real.wrongness(clean.scores, y).abs().median(), clean.margin.abs().median()
        return cls(real, float(lead / room) if lead > 0 and room > 0 else 1.0)

    @property
    def criterion(self) -> Criterion:
        """Any wrong answer within the radius is of use too, unless the run has a target."""
        real, last = self.real, len(self.real.names)
        target = None if real.target is None else len(real.main)
        return Criterion((*real.names, "rejected"), (*real.main, last), real.exclusive, target)

    def truth(self, y: Tensor) -> Tensor:
        return pad(y, (0, 1))

    def added_to(self, output: Output) -> Output:
        scores, margin = output
        main = self.real.of_main(scores)
        # A plain "accept" shows no way to a rejection. The other classes then lead the search.
        lowest = -1 - 2 * main.detach().abs().amax(1)
        own = lowest if margin is None else (self.scale * margin).where(margin != 0, lowest)
        if self.real.exclusive:
            own = own + main.amax(1)
        return Output(torch.cat([scores, own[:, None].to(scores)], 1))

    def view_of(self, view: View, margin: nn.Module | None) -> View:
        """`margin` is the system's, if that comes from the scores alone."""
        same = {field.name: getattr(view, field.name) for field in fields(View)}
        if view.trees is not None:
            same["trees"] = replace(view.trees, value=pad(view.trees.value, (0, 1)))
        if view.exact is not None:
            same["exact"] = self.view_of(view.exact, margin)
        return _WithRejectionClass(**same, inner=view, margin=margin, rejection=self)


@dataclass(frozen=True, kw_only=True)
class _WithRejectionClass(View):
    inner: View
    margin: nn.Module | None
    rejection: RejectionClass

    @cached_property
    def _followed(self) -> View:
        return replace(self.inner, checked=self.checked)

    def __call__(self, x: Tensor) -> Pass:
        output, answer, cost = self._followed(x)
        answer = None if answer is None else self._read(answer)
        if self.routed:  # its margin is the way to the route, and stays one
            return Pass(
                self._read(Output(output.scores))._replace(margin=output.margin), answer, cost
            )
        return Pass(self._read(output), answer, cost)

    def _read(self, output: Output) -> Output:
        if output.margin is None and self.margin is not None:
            output = Output(output.scores, self.margin(output.scores))
        return self.rejection.added_to(output)
