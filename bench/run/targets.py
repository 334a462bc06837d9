"""Builds an attack's target from a system's views, and keeps the optimised copies."""

from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor, nn

from ..plugin.entries import Attack
from ..search.judge.confirmation import answers_alike
from ..search.judge.ruling import Judge
from ..search.target import Target
from ..search.view import View
from ..system.system import System
from ..views.bfloat16 import rough_copy, steers_alike
from ..views.fast_copy import optimise_for_search
from .attempt import Attempt

_ROUGH_TRIAL = 16
"""Samples on which a copy in low precision is compared with the model."""


class Targets:
    """It holds the copies of one model at a time, since shards come sorted by model."""

    def __init__(self) -> None:
        self._fast: dict[str, tuple[nn.Module, bool]] = {}
        self._rough: dict[str, nn.Module | None] = {}

    def of(
        self, attack: Attack, attempt: Attempt, source: System, probe_inputs: Tensor
    ) -> tuple[Target, bool]:
        """The target, and whether its answers can be trusted until the judge confirms them."""
        judge = attempt.judge
        probe_inputs = probe_inputs[: judge.batch_size].to(judge.x.device)
        view, alike = self._fast_view(source, probe_inputs)
        target = Target(
            view,
            attempt.ledger,
            attempt.place_of(source) if attack.aware else None,
            torch.arange(len(judge.x), device=judge.x.device),
            judge.batch_size,
            randomised=bool(source.draws),
            hides_gradients=source.hides_gradients,
            _stand_ins=source.stand_ins if attack.thorough and attack.aware else (),
            _rough=cache(partial(self._rough_view, view, judge, source, probe_inputs)),
            _budget=source.meter,
        )
        # No second run can confirm an answer that depends on the batch.
        return target, alike and source.repeatable

    def _fast_view(self, source: System, x: Tensor) -> tuple[View, bool]:
        view = source.view
        if source.draws:  # a copy's own generator would repeat the judge's draws
            return view, False
        if source.meter:
            return view, True
        if source.scores_of not in self._fast:
            self._fast.clear()
            self._rough.clear()
            copy = optimise_for_search(view.module, x, view.differentiable)
            self._fast[source.scores_of] = copy, answers_alike(replace(view, module=copy), x)
        copy, alike = self._fast[source.scores_of]
        return replace(view, module=copy), alike

    def _rough_view(
        self, exact: View, judge: Judge, source: System, probe_inputs: Tensor
    ) -> View | None:
        module, few = source.view.module, min(_ROUGH_TRIAL, judge.batch_size)
        honest = exact.differentiable and source.repeatable and not source.hides_gradients
        if not (honest and judge.ball.moves_inputs) or source.stand_ins or source.meter:
            return None
        if source.scores_of not in self._rough:
            self._rough[source.scores_of] = rough_copy(module, probe_inputs[:few])
        if (rough := self._rough[source.scores_of]) is None:
            return None
        if not steers_alike(
            rough, module, judge.x[:few], judge.criterion, judge.y[:few], judge.ball
        ):
            return None
        return replace(exact, module=rough, exact=exact)
