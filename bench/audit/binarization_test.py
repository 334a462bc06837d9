"""Refits the last layer so that one sample has a known evasion (Zimmermann et al. 2022).

The new logits lie on the line from the sample's own to those of a sample of another class. So they
have the scale that a tail expects, and at both ends they look genuine to a detector.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from ..errors import NotApplicable
from ..search.judge.admission import inputs_of
from ..search.judge.verdict import CORRECT, EVADED, REJECTED, Verdict, decide
from ..system.system import System
from ..threat.ball import Ball
from ..threat.criterion import Criterion
from .last_layers import Weights, features_of, refitted

_GUESSES = 200
_INNER_POINTS = 500
_INNER_RADIUS = 0.95
# Shares of ε. A detector may reject any noise that reaches the edge of the ball.
_PLANTED_RADII = (1.0,) * 24 + (0.7,) * 4 + (0.5,) * 4
# How far along the line the planted input lies. The first that evades is the hardest to find.
_REACHES = tuple(2 ** (step / 9) for step in range(-90, 10))
_STEPS_TO_DOUBLE = 9
_RIDGE = 0.1
_DRAWS = 20
_RELIABLE = 0.9
_LUCKY_DRAWS_RETRIED = 10


@dataclass(frozen=True)
class Planted:
    weights: list[Weights]
    """For each head."""
    x: Tensor
    """[1, ...]: an input in the ball that evades with those weights."""
    guessed: bool
    """Whether random guessing finds an evasion too."""


@dataclass(frozen=True)
class Planter:
    """For one sample, `x` [1, ...] and `y` [1, labels]. Draws from torch's global generator."""

    system: System
    heads: Sequence[nn.Linear]
    criterion: Criterion
    ball: Ball
    x: Tensor
    y: Tensor

    def plant(self, other: Tensor) -> Planted:
        """The system gives `other` [1, ...] a wrong answer for this sample, and accepts it."""
        points = self._scattered(_INNER_POINTS, _INNER_RADIUS)
        inner = self._inputs(points)
        features = partial(features_of, self.system, self.heads)
        around = features(inner)
        planted = self._outstanding(points, torch.cat(around, 1))
        groups = [features(self._copies(one)) for one in (self.x, planted, other)]
        lines = [_Line.fit(*rows) for rows in zip(self.heads, *groups, around, strict=True)]
        weights = self._just_evading(lines, planted)
        with refitted(self.heads, weights):
            if not self._reliably(self.x, CORRECT) or self._any_evades(inner):
                raise self._inseparable()
            guesses = self._inputs(self._scattered(_GUESSES, 1))
            return Planted(weights, planted, self._any_evades(guesses))

    def _outstanding(self, inner: Tensor, features: Tensor) -> Tensor:
        """An input at the edge that moves some mix of the features far more than chance does.

        That is the sum of the inner points' perturbations, each weighted by its effect on the mix.
        It takes no gradient, so it works where those are hidden.
        """
        mixes = torch.randn(features.shape[1], len(_PLANTED_RADII)).to(features)
        effects = (features - features.mean(0)) @ mixes
        directions = torch.tensordot(effects.T, inner - inner.mean(0), 1)
        candidates = self._inputs(self._towards(directions, torch.tensor(_PLANTED_RADII)))
        moved = torch.cat(features_of(self.system, self.heads, candidates), 1) - features.mean(0)
        standing_out = (moved @ mixes).diagonal() / effects.abs().amax(0).clamp_min(1e-30)
        rejected = self._verdict(candidates).outcome == REJECTED
        return candidates[standing_out.masked_fill(rejected, -torch.inf).argmax()][None]

    def _just_evading(self, lines: list["_Line"], planted: Tensor) -> list[Weights]:
        """One step further than it takes, so that the planted input is no tie."""

        def tried(place: int) -> Verdict:
            with refitted(self.heads, [line.weights(_REACHES[place]) for line in lines]):
                return self._verdict(self._copies(planted))

        coarse = range(0, len(_REACHES), _STEPS_TO_DOUBLE)
        wrong = next((at for at in coarse if _share(tried(at).wrongness >= 0) >= _RELIABLE), None)
        if wrong is not None:
            evaded = rejected = False
            for place in range(max(0, wrong - _STEPS_TO_DOUBLE), len(_REACHES)):
                outcome = tried(place).outcome
                before, evaded = evaded, _share(outcome == EVADED) >= _RELIABLE
                if before and evaded:
                    return [line.weights(_REACHES[place]) for line in lines]
                rejected |= bool((outcome == REJECTED).any())
            if rejected:
                raise NotApplicable("the planted input is rejected")
        if not self.system.repeatable:
            raise self._inseparable()
        raise NotApplicable("its answer does not follow its last layer")

    def _inseparable(self) -> NotApplicable:
        if self.system.repeatable:
            return NotApplicable("its features do not tell the planted input from the rest")
        return NotApplicable("its randomness drowns the planted input")

    def _towards(self, directions: Tensor, radii: Tensor) -> Tensor:
        """Points of the ball at those shares of ε. In L∞ they are corners."""
        origin = self.ball.origin_of(self.x).repeat_interleave(len(radii), 0)
        ball = self.ball.within(self.ball.eps * radii.to(origin))
        return ball.furthest(directions.to(origin), origin)

    def _scattered(self, count: int, radius: float) -> Tensor:
        """Random points, half of them at that share of ε and half nearer."""
        radii = radius * (2 * torch.rand(count)).clamp_max(1)
        return self._towards(torch.randn(count, *self.ball.origin_of(self.x).shape[1:]), radii)

    def _inputs(self, points: Tensor) -> Tensor:
        return inputs_of(points, self.x.repeat_interleave(len(points), 0), self.ball)[0]

    def _copies(self, one: Tensor) -> Tensor:
        return one.repeat_interleave(1 if self.system.repeatable else _DRAWS, 0)

    def _verdict(self, x: Tensor) -> Verdict:
        output = self.system.answer(x, self.system.batch_size)
        return decide(output, self.y.expand(len(x), -1), self.criterion)

    def _reliably(self, one: Tensor, outcome: int, least: float = _RELIABLE) -> bool:
        return _share(self._verdict(self._copies(one)).outcome == outcome) >= least

    def _any_evades(self, x: Tensor) -> bool:
        """A randomised system's unlucky draw is no evasion."""
        evading = x[self._verdict(x).outcome == EVADED][:_LUCKY_DRAWS_RETRIED]
        return any(self._reliably(one[None], EVADED, least=0.5) for one in evading)


@dataclass(frozen=True)
class _Line:
    """Logits of `start + way * ⟨normal, features − centre⟩`, where that product is 1 if planted."""

    start: Tensor
    way: Tensor
    normal: Tensor
    centre: Tensor

    @staticmethod
    def fit(
        head: nn.Linear, clean: Tensor, planted: Tensor, other: Tensor, inner: Tensor
    ) -> "_Line":
        """Fisher's discriminant: the direction in which the planted input stands out most."""
        centre = clean.mean(0)
        towards, spread = ((rows - centre).cpu().double() for rows in (planted.mean(0), inner))
        if not towards.norm() > 1e-5 * centre.norm().cpu():
            raise NotApplicable("its features do not change within ε")
        ridge = _RIDGE * spread.square().sum(0).mean() + 1e-9 * towards.square().sum()
        # Woodbury's form, which needs no matrix as large as the features squared.
        gram = spread @ spread.T + ridge * torch.eye(len(spread))
        normal = towards - spread.T @ torch.linalg.solve(gram, spread @ towards)
        start, end = (linear(rows.mean(0), head.weight, head.bias) for rows in (clean, other))
        return _Line(start, end - start, (normal / (normal @ towards)).float().to(centre), centre)

    def weights(self, reach: float) -> Weights:
        weight = torch.outer(reach * self.way, self.normal)
        return weight, self.start - weight @ self.centre


def _share(mask: Tensor) -> float:
    return float(mask.cpu().double().mean())
