"""Rejection as one more class, so that an attack on a plain classifier can seek it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

from ..threat.criterion import Criterion
from ..threat.output import Output
from .view import Pass, View

_HINGES = {"relu", "clamp", "clamp_min", "clip", "maximum"}
_NO_TREE = "no tree says where it rejects"


@dataclass(frozen=True)
class RejectionClass:
    """Its score is last. It wins, or is on, exactly where the system rejects."""

    real: Criterion
    scale: float
    """From the margin's units to those of the scores."""
    one_sided: bool
    """Whether the margin is exactly 0 on some clean inputs, and so says only that it accepts."""

    @classmethod
    def like(cls, clean: Output, y: Tensor, real: Criterion) -> "RejectionClass":
        """As far from the typical clean sample as its nearest wrong answer is."""
        assert clean.margin is not None
        lead, room = real.wrongness(clean.scores, y).abs().median(), clean.margin.abs().median()
        scale = float(lead / room) if lead > 0 and room > 0 else 1.0
        return cls(real, scale, bool((clean.margin == 0).any()))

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
        # A margin of 0 accepts, so it must not tie. A stand-in may still give it a gradient.
        lowest = -1 - 2 * main.detach().abs().amax(1)
        own = lowest if margin is None else self.scale * margin + lowest * (margin == 0)
        if self.real.exclusive:
            own = own + main.amax(1)
        return Output(torch.cat([scores, own[:, None].to(scores)], 1))

    def view_of(self, view: View, margin: nn.Module | None) -> View:
        """`margin` is the system's, if that comes from the scores alone."""
        same = {field.name: getattr(view, field.name) for field in fields(View)}
        if view.trees is not None:
            same["trees"] = replace(view.trees, value=pad(view.trees.value, (0, 1)), doubt=_NO_TREE)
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
        hinges = _Hinges(len(x))
        with hinges if self.rejection.one_sided else nullcontext():
            output, answer, cost = self._followed(x)
            output = output if self.routed else self._with_margin(output)
        answer = None if answer is None else self.rejection.added_to(self._with_margin(answer))
        if self.routed:  # its margin is the way to the route, and stays one
            scores = self.rejection.added_to(self._with_margin(Output(output.scores))).scores
            return Pass(Output(scores, output.margin), answer, cost)
        unhinged = Output(output.scores, hinges.undone(output.margin))
        return Pass(self.rejection.added_to(unhinged), answer, cost)

    def _with_margin(self, output: Output) -> Output:
        if output.margin is None and self.margin is not None:
            return Output(output.scores, self.margin(output.scores))
        return output


class _Hinges(TorchFunctionMode):
    """Notes what goes into each relu or clamp that gives one value for each of `count` inputs."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count, self._seen = count, list[Tensor]()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "").partition(".")[0].rstrip("_") in _HINGES:
            values = (one for one in args[:2] if isinstance(one, Tensor))
            self._seen += [one.flatten().clone() for one in values if one.numel() == self._count]
        return func(*args, **(kwargs or {}))

    def undone(self, margin: Tensor | None) -> Tensor | None:
        """A margin such as relu(s), with s where it is 0, which shows the way to a rejection."""
        if margin is None:
            return None
        for before in reversed(self._seen):
            if before.any() and torch.equal(before > 0, margin > 0):
                return margin.where(margin != 0, before.to(margin))
        return margin
