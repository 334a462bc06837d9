"""A view with stand-in gradients (BPDA and EOT, Athalye et al. 2018) switched on."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn

from ...data.labels import Labels
from ...search.judge.verdict import run_exactly
from ...search.view import Pass, View
from ...threat.output import Output, as_output
from .finite_gradients import keep_gradients_finite
from .identity import PastPreprocessing, with_gradients_of
from .logit_tap import LogitTap
from .soft_operations import SoftOperations
from .straight_through import straight_through


@dataclass(frozen=True, kw_only=True)
class StandIn(View):
    margin: nn.Module | None
    """The system's, if that comes from the scores alone."""
    labels: Labels
    tap: tuple[int, ...] = ()
    """Which of the linear layers' outputs to follow in place of the scores."""
    soft: bool = False
    """Whether hard operations get the gradients of soft ones."""
    identity: bool = False
    """Whether preprocessing gets the identity's gradient."""
    finite: bool = False
    """Whether derivatives that are NaN or infinite count as 0."""
    layers: tuple[str, ...] = ()
    """Those with a stand-in of their own, or that pass no gradient."""
    filters: Mapping[str, Tensor] = field(default_factory=dict)
    """For some of `layers`, a kernel whose gradient they get in place of the identity's."""
    relaxed: bool = False
    """Whether the stand-ins give the values as well as the gradient."""
    causes: tuple[str, ...] = ()
    """What was found, as sentences for the user."""
    remedies: tuple[str, ...] = ()

    @cached_property
    def followed(self) -> nn.Module:
        """The module, with the margin, whose layers `layers` names."""
        return _Whole(self.module, self.margin)

    @property
    def mends(self) -> bool:
        """Whether it gives a gradient to a step that has none."""
        return self.soft or bool(self.layers)

    def __call__(self, x: Tensor) -> Pass:
        (answer, tap, _), labels, cost = self.traced(x), self.labels, 1
        scores = tap.mean(self.tap, labels.exclusive and len(labels.main) == len(labels.names))
        output = Output(answer.scores if scores is None else scores, answer.margin)
        if self.module is not self.judged or self.relaxed:
            with torch.no_grad():
                answer, cost = _Whole(self.judged, self.margin)(x.detach()), cost + 1
            output = Output(output.scores, _on_the_side_of(answer.margin, output.margin))
        if self.checked:
            answer, cost = run_exactly(self.judged, x.detach(), len(x)), cost + 1
        if not x.requires_grad:  # a relaxed pass builds a graph anyway
            output = output.map(Tensor.detach)
        return Pass(output, answer.map(Tensor.detach), cost)

    def traced(self, x: Tensor) -> tuple[Output, LogitTap, SoftOperations]:
        """One pass with the stand-ins, and what its modes saw."""
        tap, soft = LogitTap(len(x), len(self.labels.names)), SoftOperations(self.relaxed)
        with ExitStack() as stack:
            if self.relaxed and not x.requires_grad:  # the modes know the input by its graph
                x = x.detach().requires_grad_()
                stack.enter_context(torch.enable_grad())
            x.is_attacked = True  # type: ignore[attr-defined]
            if self.tap:
                stack.enter_context(tap)
            if x.requires_grad:
                stack.enter_context(
                    with_gradients_of(self.followed, self.layers, self.relaxed, self.filters)
                )
                if self.identity:
                    stack.enter_context(PastPreprocessing(x))
                if self.soft:
                    stack.enter_context(soft)
            output = self.followed(x)
        if self.finite:
            keep_gradients_finite([*output, *tap.found], x)
        return output, tap, soft


class _Whole(nn.Module):
    def __init__(self, scorer: nn.Module, margin: nn.Module | None) -> None:
        super().__init__()
        self.network, self.margin = scorer, margin

    def forward(self, x: Tensor) -> Output:
        output = as_output(self.network(x.clone()))
        return output if self.margin is None else Output(output.scores, self.margin(output.scores))


def _on_the_side_of(real: Tensor | None, soft: Tensor | None) -> Tensor | None:
    """A stand-in's margin, made to reject just what the real one rejects."""
    if real is None or soft is None:
        return real
    least = 1e-3 * soft.detach().abs().mean() + 1e-12
    rejecting = straight_through(soft.clamp_min(least), soft)
    return torch.where(real > 0, rejecting, soft.clamp_max(-10 * least))
