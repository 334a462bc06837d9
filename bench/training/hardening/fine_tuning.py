"""The steps of hardening. Each depends on its number and the state alone, so a resume is exact."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from ...cache.data_hash import digest
from ...data.split import Split
from ...errors import BenchError
from ...knowledge.knowledge import Knowledge
from ...model.classifier import Classifier
from ...runtime.memory import halving_until_it_fits
from ...runtime.seeding import seeded
from ...threat.ball import Ball
from .adversary import Adversary
from .augmentation import augmented
from .defaults import Schedule
from .losses import Losses
from .muon import Muon

_RATE_WARM_UP = 0.1
_EPS_WARM_UP = 1 / 3
"""Shares of the steps. At a large ε from the start, a network learns to ignore its input."""
_LONGEST_GRADIENT = 1.0
"""So that no one batch outweighs the others in the momentum."""


@dataclass(kw_only=True)
class FineTuning:
    """Trains `classifier` in place. It stays in eval mode, as it is shipped, but for batch norm."""

    classifier: Classifier
    samples: Split
    """With no unknown label."""
    ball: Ball
    adversary: Adversary
    losses: Losses
    knowledge: Knowledge | None
    schedule: Schedule
    seed: int
    device: torch.device
    piece: int
    """How many samples go through the model at once. A step adds up its pieces' gradients."""

    def __post_init__(self) -> None:
        weights = [one for one in self.classifier.parameters() if one.is_floating_point()]
        for one in weights:
            one.requires_grad_()
        self.optimiser = Muon(weights)

    def step(self, number: int) -> float:
        """Takes the step of that number, counted from 1, and returns its loss."""
        batch, progress = self._batch(number), number / self.schedule.steps

        def backward(piece: int) -> float:
            self.optimiser.zero_grad()
            with seeded(_seed(self.seed, "step", number), self.device):
                x = augmented(batch.inputs(), self.ball.domain, self.schedule.augment)
                count = math.ceil(len(x) / piece)  # even, since batch norm needs several samples
                parts = zip(x.tensor_split(count), batch.y.tensor_split(count), strict=True)
                return sum(self._backward(*part, progress, len(x)) for part in parts)

        loss, self.piece = halving_until_it_fits(backward, self.piece)
        length = torch.nn.utils.clip_grad_norm_(self.optimiser.parameters, _LONGEST_GRADIENT)
        if not (math.isfinite(loss) and length.isfinite()):
            raise BenchError(
                f"Training diverged in step {number}: the loss or its gradient is not finite. "
                f"Give a --learning-rate under {self.schedule.learning_rate:.2g}."
            )
        self.optimiser.step(self._learning_rate(number))
        return loss

    def _learning_rate(self, number: int) -> float:
        """It rises, and then falls to 0 in a straight line."""
        steps = self.schedule.steps
        rising = number / (_RATE_WARM_UP * steps)
        falling = (steps - number + 1) / ((1 - _RATE_WARM_UP) * steps)
        return self.schedule.learning_rate * min(1.0, rising, falling)

    def _batch(self, number: int) -> Split:
        """Each epoch has an order of its own, and leaves out the samples that fill no batch."""
        size = min(self.schedule.train_batch, len(self.samples))
        epoch, place = divmod(number - 1, len(self.samples) // size)
        order = _order(len(self.samples), _seed(self.seed, "epoch", epoch))
        return self.samples[order[place * size : (place + 1) * size]]

    def _backward(self, x: Tensor, y: Tensor, progress: float, batch_size: int) -> float:
        x, y, schedule = x.to(self.device), y.to(self.device), self.schedule
        strength = min(1.0, progress / _EPS_WARM_UP)
        perturbed = self._perturbed(x, y, strength)
        with self._training():
            if schedule.method == "trades":
                clean, scores = self._scores(torch.cat([x, perturbed])).chunk(2)
                loss = self.losses.supervised(clean, y)
                loss = loss + schedule.beta * self.losses.divergence(clean, scores)
            else:
                scores = self._scores(perturbed)
                loss = self.losses.supervised(scores, y)
            if self.knowledge is not None and schedule.constraint_weight:
                loss = loss + schedule.constraint_weight * self.knowledge.loss_from_logits(scores)
            share = loss.sum() / batch_size
            share.backward(inputs=self.optimiser.parameters)
        return float(share.detach())

    def _scores(self, x: Tensor) -> Tensor:
        # The classifier prepares some layers for a backward pass only if its input asks for one.
        return self.classifier(x.detach().requires_grad_())

    def _perturbed(self, x: Tensor, y: Tensor, strength: float) -> Tensor:
        """At that share of ε or of σ."""
        if self.schedule.method == "noise":  # not clipped, as in Cohen et al. 2019
            return x + strength * self.schedule.sigma * torch.randn_like(x)
        eps, criterion = strength * self.ball.eps, self.adversary.criterion
        ball = self.ball.within(math.ceil(eps) if self.ball.counts else eps)
        if criterion.target is not None:
            return self.adversary.examples(ball, x, y, lambda s, at: criterion.wrongness(s, y[at]))
        if self.schedule.method == "trades":
            with torch.no_grad():
                clean = self.classifier(x)
            return self.adversary.examples(
                ball, x, y, lambda s, at: self.losses.divergence(clean[at], s)
            )
        return self.adversary.examples(ball, x, y, lambda s, at: self.losses.supervised(s, y[at]))

    @contextmanager
    def _training(self) -> Iterator[None]:
        """Only the pass that is learnt from updates the statistics. The search's do not."""
        layers = [one for one in self.classifier.modules() if isinstance(one, _BatchNorm)]
        for layer in layers:
            layer.training = self.schedule.batch_norm == "update"
        try:
            with torch.enable_grad():
                yield
        finally:
            for layer in layers:
                layer.training = False


def _seed(*parts: object) -> int:
    return int(digest(*parts)[:8], 16)


@lru_cache(maxsize=1)
def _order(count: int, seed: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))
