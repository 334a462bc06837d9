"""Builds an attack's target from a system's searched views, and keeps the tuned copies."""

from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor, nn

from ..plugin.entries import Attack
from ..runtime.seeding import seeded
from ..search.guided import GuidedTarget
from ..search.judge.verdict import run_exactly
from ..search.rough import RoughTarget
from ..search.target import Target
from ..system.system import System
from ..threat.output import all_values
from ..views.bfloat16 import rough_copy, steers_alike
from ..views.fast_copy import optimise_for_search
from .judging import Attempt

_ROUGH_TRIAL = 16
"""Samples on which a copy in low precision is compared with the model."""
_ROUNDING = 1e-3
"""As a share of the largest output. The probe allows as much between two batches."""


class Targets:
    """It holds the copies of one model at a time, since shards come sorted by model."""

    def __init__(self) -> None:
        self._tuned: dict[str, tuple[nn.Module, bool]] = {}
        self._rough: dict[str, nn.Module | None] = {}

    def of(
        self, attack: Attack, attempt: Attempt, source: System, probe_inputs: Tensor
    ) -> tuple[Target, bool]:
        """The target, and whether its view answers the probe's inputs as the judged one does."""
        device, watchers = attempt.block.x.device, attempt.shard.watchers or (source.name,)
        probe_inputs = probe_inputs[: attempt.batch_size].to(device)
        searched, alike = self._searched(source, probe_inputs)
        target = Target(
            searched,
            attempt.ledger,
            watchers.index(source.name) if attack.aware else None,
            torch.arange(len(attempt.block.x), device=device),
            attempt.batch_size,
            source.differentiable,
            randomised=bool(source.info.draws),
            hides_gradients=source.hides_gradients,
            trees=source.trees,
        )
        views = source.stand_ins if attack.thorough and attack.aware else ()
        guided = [
            GuidedTarget(**vars(own), _guide=view, _number=number)
            for number, view in enumerate(views)
            for own in [replace(target, differentiable=view.differentiable, draws=view.draws)]
        ]
        rough = cache(partial(self._rough_target, target, attempt, source, probe_inputs))
        return replace(target, _stand_ins=tuple(guided), _rough=rough), alike

    def _searched(self, source: System, x: Tensor) -> tuple[nn.Module, bool]:
        if source.info.draws:  # a copy's own generator would repeat the judge's draws
            return source.searched, False
        if source.scores_of not in self._tuned:
            self._tuned.clear()
            self._rough.clear()
            copy = optimise_for_search(source.searched, x, source.differentiable)
            self._tuned[source.scores_of] = copy, _answers_alike(copy, source, x)
        return self._tuned[source.scores_of]

    def _rough_target(
        self, target: Target, attempt: Attempt, source: System, probe_inputs: Tensor
    ) -> Target | None:
        ball, few = attempt.ball, min(_ROUGH_TRIAL, attempt.batch_size)
        x, y = attempt.block.x[:few], attempt.block.y[:few]
        honest = source.differentiable and source.repeatable and not source.hides_gradients
        if not (honest and ball.moves_inputs) or source.stand_ins:
            return None
        if source.scores_of not in self._rough:
            self._rough[source.scores_of] = rough_copy(source.searched, probe_inputs[:few])
        if (rough := self._rough[source.scores_of]) is None:
            return None
        if not steers_alike(rough, source.searched, x, attempt.threat_model.goal, y, ball):
            return None
        return RoughTarget(**vars(replace(target, _scorer=rough)), _exact=target)


def _answers_alike(searched: nn.Module, system: System, x: Tensor) -> bool:
    """Whether a searched view, run as for a gradient, gives the judged view's outputs at `x`."""
    # Seeded, so that a model's first shard draws what any other does.
    with seeded(0, x.device), torch.enable_grad():
        expected = all_values(run_exactly(system.judged, x, len(x)))
        tracked = x.clone().requires_grad_(system.differentiable)
        seen = all_values(searched(tracked.clone())).detach()
    if seen.shape != expected.shape:
        return False
    return bool((seen - expected).abs().max() <= _ROUNDING * expected.abs().max())
