"""The view of a `Vote`: the shares of a few noisy copies, with a soft vote's gradient.

That is EOT on the log of the mean softmax, as in SmoothAdv (Salman et al. 2019).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.labels import Labels
from ..search.view import Pass, View
from ..threat.output import Output

VOTES = 8
_VOTES_WITHOUT_GRADIENT = 64
"""A slope that is estimated from the noise alone needs many more."""
_TEMPERATURE, _TEMPERATURE_WITHOUT_GRADIENT = 0.6, 2.0
"""Times how far the noise moves a score. A vote ignores the scores' scale, and so must its view."""
_SOFT_SHARE = 0.02
"""The soft vote's weight in the scores. It ranks the classes that have no vote yet."""


@dataclass(frozen=True, kw_only=True)
class SoftVote(View):
    """A main label's score is the log of its share of the votes. It has no margin."""

    inner: View
    """A view of the classifier."""
    labels: Labels
    sigma: float
    by_noise: bool
    """Whether the gradient is the score-function estimate, which needs none from the classifier."""
    batch_size: int

    def __call__(self, x: Tensor) -> Pass:
        # Each draw comes with its negative, so that a linear model's mean score has no noise.
        noise = torch.randn(self.votes // 2, *x.shape, device=x.device)
        noise = torch.cat([noise, -noise])
        noisy = ((x.detach() if self.by_noise else x) + self.sigma * noise).flatten(0, 1)
        parts = [self.inner(part).output.scores for part in noisy.split(self.batch_size)]
        scores = torch.cat(parts).unflatten(0, (self.votes, len(x)))
        main = list(self.labels.main)
        shares = self._log_shares(scores[..., main], self._log_weights(x, noise))
        index = torch.tensor(main, device=x.device)
        return Pass(Output(scores.mean(0).index_copy(1, index, shares)), cost=self.votes)

    def _log_weights(self, x: Tensor, noise: Tensor) -> Tensor:
        """[votes, B, 1]. All are equal, but moving `x` towards a draw would make it likelier."""
        moved = x - x.detach() if self.by_noise else torch.zeros_like(x)
        return (noise * moved / self.sigma).flatten(2).sum(2, keepdim=True).log_softmax(0)

    def _log_shares(self, scores: Tensor, log_weights: Tensor) -> Tensor:
        """[B, main], from `scores` [votes, B, main]."""
        scores = scores - scores.mean(2, keepdim=True)
        plain = scores.detach()
        spread = (plain - plain.mean(0)).abs().mean((0, 2))
        spread = spread.maximum(1e-4 * plain.abs().amax((0, 2))).clamp_min(1e-30)
        temperature = _TEMPERATURE_WITHOUT_GRADIENT if self.by_noise else _TEMPERATURE
        soft = (scores / (temperature * spread[:, None])).log_softmax(2)
        soft = (soft + log_weights).logsumexp(0)
        hard = (plain == plain.amax(2, keepdim=True)).float().mean(0)
        value = torch.logaddexp(hard.log(), soft.detach() + torch.tensor(_SOFT_SHARE).log())
        return value + (soft - soft.detach())


def soft_vote(
    inner: View, labels: Labels, sigma: float, batch_size: int, *, by_noise: bool = False
) -> SoftVote:
    return SoftVote(
        judged=inner.judged,
        module=inner.module,
        votes=_VOTES_WITHOUT_GRADIENT if by_noise else VOTES,
        inner=inner,
        labels=labels,
        sigma=sigma,
        by_noise=by_noise,
        batch_size=batch_size,
    )
