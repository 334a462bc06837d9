"""Takes the training steps, validates checkpoints, and saves all that a resume needs."""

import math
from dataclasses import dataclass, field
from time import monotonic

import torch
from torch import Tensor

from ..runtime.precision import full_precision
from ..runtime.progress import say
from ..training.hardening.fine_tuning import FineTuning
from .folder import HardeningFolder
from .progress import step_progress
from .record import Checkpoint, Record
from .validation import Validation, Weights

_CHECKPOINTS = (0.7, 1.0)
"""Shares of the steps. The first is for a model that overfits as its learning rate falls."""
_SHARES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
_ROUNDING = 1e-9
_SAVE_SECONDS = 20.0


@dataclass
class TrainingRun:
    tuning: FineTuning
    validation: Validation
    folder: HardeningFolder
    record: Record
    _given: Weights = field(default_factory=list)
    _best: Weights = field(default_factory=list)

    def finish(self) -> Record:
        """Goes on from the folder's state, if it has one, and writes the chosen weights."""
        self._given = self._best = self._weights()
        self._resume()
        steps = self.tuning.schedule.steps
        checkpoints = {math.ceil(share * steps) for share in _CHECKPOINTS}
        saved = monotonic()
        with step_progress(steps) as show:
            for step in range(self.record.step + 1, steps + 1):
                started = monotonic()
                with full_precision(self.tuning.device):
                    loss = self.tuning.step(step)
                show(step, loss, monotonic() - started)
                self.record.step = step
                if step in checkpoints:
                    self._validate_trained()
                if step in checkpoints or monotonic() - saved > _SAVE_SECONDS:
                    self._save()
                    saved = monotonic()
        return self.folder.finish(self.record, self.validation.as_shipped(self._best))

    def _validate_trained(self) -> None:
        if not self.record.checkpoints:
            clean = self.validation.clean(self._given)
            self._validate(Checkpoint(step=0, clean=clean), self._given)
        given, trained = self.record.checkpoints[0], self._weights()
        limit = self.tuning.schedule.max_clean_drop
        least = -math.inf if limit is None else given.clean - limit - _ROUNDING
        # Weights on the way from a model to its fine-tuned self trade one's accuracy for the
        # other's (Wortsman et al. 2022).
        for share in _SHARES:
            weights = _between(self._given, trained, share)
            clean = self.validation.clean(weights)
            if clean >= least:
                break
        checkpoint = Checkpoint(step=self.record.step, share=share, clean=clean)
        if clean < least:
            self._rule_out(checkpoint, "is beyond --max-clean-drop")
        elif self.validation.is_constant(weights):
            self._rule_out(checkpoint, "gives every sample the same answer")
        else:
            self._validate(checkpoint, weights)

    def _validate(self, checkpoint: Checkpoint, weights: Weights) -> None:
        if self.validation.vote:
            checkpoint.clean, checkpoint.certified = self.validation.smoothed(weights)
        else:
            checkpoint.worst_case = self.validation.worst_case(weights)
        self.record.checkpoints.append(checkpoint)
        if self.record.chosen is checkpoint:
            self._best = weights
        say(f"{_described(checkpoint)}, {checkpoint.figure_name} {checkpoint.figure:.1f}%")

    def _rule_out(self, checkpoint: Checkpoint, reason: str) -> None:
        self.record.checkpoints.append(checkpoint)
        say(f"{_described(checkpoint)}. It is ruled out, since it {reason}.")

    def _weights(self) -> Weights:
        return [one.to("cpu", copy=True) for one in self.tuning.classifier.state_dict().values()]

    def _live_tensors(self) -> list[Tensor]:
        return [*self.tuning.classifier.state_dict().values(), *self.tuning.optimiser.momenta]

    def _save(self) -> None:
        tensors = {f"live {place}": one for place, one in enumerate(self._live_tensors())}
        if self._best is not self._given:
            tensors |= {f"best {place}": one for place, one in enumerate(self._best)}
        self.folder.save_state(self.record, tensors)

    def _resume(self) -> None:
        if (state := self.folder.state()) is None:
            return
        self.record, tensors = state
        for place, tensor in enumerate(self._live_tensors()):
            tensor.copy_(tensors[f"live {place}"])
        if self.record.checkpoints and self.record.chosen.step:
            self._best = [tensors[f"best {place}"] for place in range(len(self._given))]
        say(f"{self.record.step:,} steps are already in {self.folder.path}.")


def _between(first: Weights, second: Weights, share: float) -> Weights:
    return [
        torch.lerp(start, end, share) if end.is_floating_point() and share < 1 else end
        for start, end in zip(first, second, strict=True)
    ]


def _described(checkpoint: Checkpoint) -> str:
    which = f"step {checkpoint.step:,}" if checkpoint.step else "the given model"
    if checkpoint.share < 1:
        which = f"{checkpoint.share:.0%} of the way to {which}"
    return f"Validation of {which}: clean {checkpoint.clean:.1f}%"
