"""A view with stand-in gradients (BPDA and EOT, Athalye et al. 2018) switched on."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...data.labels import Labels
from ...search.judge.verdict import run_exactly
from ...search.view import Pass, View
from ...threat.output import Output, as_output, joined
from .custom_functions import differentiated
from .finite_gradients import keep_gradients_finite
from .identity import PastPreprocessing, with_gradients_of
from .logit_tap import LogitTap
from .operations import Watcher
from .routes import Forcing, Route
from .soft_operations import SHARPNESSES, SoftOperations
from .straight_through import straight_through
from .torchscript import interpreted


class Trace(NamedTuple):
    """One pass with the stand-ins, and what their watchers saw."""

    output: Output
    tap: LogitTap
    soft: SoftOperations
    forcing: Forcing


@dataclass(frozen=True, kw_only=True)
class StandIn(View):
    margin: nn.Module | None
    """The system's, if that comes from the scores alone."""
    labels: Labels
    tap: tuple[int, ...] = ()
    """Which of the linear layers' outputs to follow in place of the scores."""
    soft: bool = False
    """Whether hard operations get the gradients of soft ones."""
    sharpness: float = SHARPNESSES[0]
    identity: bool = False
    """Whether preprocessing gets the identity's gradient."""
    finite: bool = False
    """Whether derivatives that are NaN or infinite count as 0."""
    layers: tuple[str, ...] = ()
    """Those with a stand-in of their own, or that pass no gradient."""
    filters: Mapping[str, Tensor] = field(default_factory=dict)
    """For some of `layers`, a kernel whose gradient they get in place of the identity's."""
    functions: tuple[type[torch.autograd.Function], ...] = ()
    """Those whose own backward pass is set aside."""
    relaxed: bool = False
    """Whether the stand-ins give the values as well as the gradient."""
    route: Route | None = None
    """The hard choices that it forces. With None it does not look for any."""
    piece: int | None = None
    """How many inputs the model takes at a time, if it loops over them or has a fixed batch."""
    causes: tuple[str, ...] = ()
    """What was found, as sentences for the user."""
    remedies: tuple[str, ...] = ()

    @cached_property
    def followed(self) -> nn.Module:
        """The module, with the margin, whose layers `layers` names."""
        return _Whole(self.module, self.margin)

    @property
    def mends(self) -> bool:
        """Whether it gives a gradient to a step that has none, where no other view does."""
        return not self.spare and (self.soft or bool(self.layers))

    def adding(self, cause: str, remedy: str, **changes: Any) -> "StandIn":
        """With one more stand-in, and the words for it."""
        causes = (*self.causes, *filter(None, [cause]))
        return replace(self, causes=causes, remedies=(*self.remedies, remedy), **changes)

    def __call__(self, x: Tensor) -> Pass:
        traces, cost = [self.traced(part) for part in self.parts(x)], 1
        output = joined([self._steering(trace) for trace in traces]).map(lambda t: t[: len(x)])
        if self.module is not self.judged or self.relaxed or self.routed:
            with torch.no_grad():
                answer, cost = _Whole(self.judged, self.margin)(x.detach()), cost + 1
            if not self.routed:
                output = Output(output.scores, _on_the_side_of(answer.margin, output.margin))
        else:
            answer = joined([trace.output for trace in traces]).map(lambda t: t[: len(x)])
        if self.checked:
            answer, cost = run_exactly(self.judged, x.detach(), len(x)), cost + 1
        if not x.requires_grad:  # some passes build a graph anyway
            output = output.map(Tensor.detach)
        return Pass(output, answer.map(Tensor.detach), cost)

    def parts(self, x: Tensor) -> list[Tensor]:
        """Each is one call of the model's code, so that a watcher knows what belongs to whom."""
        if self.piece is None:
            return [x]
        filling = x[:1].detach().expand(-len(x) % self.piece, *x.shape[1:])
        return list(torch.cat([x, filling]).split(self.piece))

    def traced(self, x: Tensor, also: Watcher | None = None) -> Trace:
        """`also` sees each result with its soft form."""
        tap, forcing = LogitTap(len(x), len(self.labels.names)), Forcing(self.route or {}, len(x))
        soft = SoftOperations(self.relaxed, self.sharpness)
        with ExitStack() as stack:
            if (self.relaxed or self.routed) and not x.requires_grad:
                x = x.detach().requires_grad_()  # the watchers know the input by its graph
                stack.enter_context(torch.enable_grad())
            x.is_attacked = True  # type: ignore[attr-defined]
            stack.enter_context(interpreted())
            if self.tap:
                stack.enter_context(tap)
            if x.requires_grad:
                stack.enter_context(differentiated(self.functions))
                stack.enter_context(
                    with_gradients_of(self.followed, self.layers, self.relaxed, self.filters)
                )
                if self.identity:
                    stack.enter_context(PastPreprocessing(x))
                if self.soft:
                    stack.enter_context(soft)
                if also is not None:
                    stack.enter_context(also)
                if self.route is not None:
                    stack.enter_context(forcing)
            output = self.followed(x)
        if self.finite:
            keep_gradients_finite([*output, *tap.found, *forcing.shortfalls], x)
        return Trace(output, tap, soft, forcing)

    def _steering(self, trace: Trace) -> Output:
        """What a search follows. A route that the model would not take counts as a rejection."""
        (scores, margin), labels = trace.output, self.labels
        tapped = trace.tap.mean(
            self.tap, labels.exclusive and len(labels.main) == len(labels.names)
        )
        if self.routed:
            margins = [*trace.forcing.shortfalls, *([] if margin is None else [margin])]
            margin = torch.stack(margins).amax(0) if margins else -torch.ones_like(scores[:, 0])
        return Output(scores if tapped is None else tapped, margin)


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
