"""The shipped function: Cohen et al.'s PREDICT, which stops as soon as the vote is clear."""

import math

import numpy as np
import torch
from scipy.special import bdtr
from torch import Tensor

import bench

_FIRST_LOOK = 16
"""Votes. So many are enough if they all agree."""


class Smoothing(bench.Vote):
    """Scores are the log-odds of each label's share of the votes. The margin is above 0 where the
    top class does not beat the runner-up in a two-sided binomial test.

    The test is made whenever the votes have doubled, and the looks share `alpha` evenly. So an
    accepted answer differs from that of an endless vote with a chance of at most `alpha`.
    """

    def __init__(self, setup: bench.DefenseSetup) -> None:
        params = setup.params
        super().__init__(setup.classifier, params.sigma)
        self.labels, self.batch_size = setup.labels, setup.batch_size
        self.looks = looks_up_to(params.votes, _FIRST_LOOK)
        self.level = params.alpha / len(self.looks)
        self.caption_notes = (
            f"It votes on up to {params.votes:,} copies with noise of σ = {params.sigma:g}, and "
            "abstaining is rejecting. An accepted answer differs from an endless vote's with a "
            f"probability of at most {params.alpha:g}.",
        )

    @property
    def rejects_if(self) -> tuple[str, float]:
        return "the top class's lead in the vote has a p-value above", self.level

    @torch.no_grad()
    def forward(self, x: Tensor) -> bench.Output:
        # From torch's generator, so that `torch.manual_seed` repeats a vote.
        random = np.random.default_rng(torch.randint(2**62, (2,)).tolist())
        counts = torch.zeros(len(x), len(self.labels.names), dtype=torch.long)
        votes, margin = torch.zeros(len(x), 1), torch.zeros(len(x))
        rows, cast = torch.arange(len(x)), 0
        for look in self.looks:
            counts[rows] += self.count(x[rows.to(x.device)], look - cast, random)
            votes[rows], margin[rows] = look, self._margin(counts[rows])
            rows, cast = rows[margin[rows] > 0], look
            if len(rows) == 0:
                break
        scores = (counts + 0.5).log() - (votes - counts + 0.5).log()
        return bench.Output(scores.to(x.device), margin.to(x.device))

    @torch.no_grad()
    def count(self, x: Tensor, votes: int, random: np.random.Generator) -> Tensor:
        """[B, labels], on the CPU: how many of so many noisy copies of each input get each label.

        The sum is rounded to float32 only at the end, which the proof allows as a step of the
        classifier. Noise that is drawn in float32 ends near 5.7σ, and the proof needs its tails.
        """
        clean = x.detach().cpu().double().numpy()
        counts = torch.zeros(len(x), len(self.labels.names), dtype=torch.long)
        for start in range(0, len(x) * votes, self.batch_size):
            rows = np.arange(start, min(start + self.batch_size, len(x) * votes)) // votes
            noisy = random.standard_normal((len(rows), *x.shape[1:]))
            noisy *= self.sigma
            noisy += clean if len(x) == 1 else clean[rows]
            scores = self.classifier(torch.from_numpy(noisy).to(x.dtype).to(x.device))
            counts.index_add_(0, torch.from_numpy(rows), self._ballots(scores.cpu()))
        return counts

    def _ballots(self, scores: Tensor) -> Tensor:
        """[B, labels] of 0 and 1. A tie for the top score is a vote for no class."""
        if not scores.isfinite().all():
            raise bench.BenchError(
                "The model returned NaN or infinity for a noisy input. The noise is not clipped "
                "to the bounds, so clamp the input in the model if it needs that."
            )
        main = self.labels.of_main(scores)
        top = main == main.amax(1, keepdim=True)
        ballots = scores > 0
        ballots[:, list(self.labels.main)] = top & (top.sum(1, keepdim=True) == 1)
        return ballots.long()

    def _margin(self, counts: Tensor) -> Tensor:
        first, second = self.labels.of_main(counts).topk(2).values.T.numpy()
        p_value = np.clip(2 * bdtr(second, first + second, 0.5), 1e-300, 1)
        return torch.from_numpy(np.log(p_value / self.level)).float()


def looks_up_to(most: int, fewest: int) -> list[int]:
    """Numbers of votes, each about twice the last, from at least `fewest` to `most`."""
    halvings = int(math.log2(max(most // fewest, 1)))
    return [most >> halving for halving in range(halvings, -1, -1)]


def fit(setup: bench.DefenseSetup) -> Smoothing:
    if isinstance(setup.domain, bench.TableDomain):
        raise bench.BenchError("Gaussian noise gives no valid rows of a table. Leave it out.")
    if not setup.labels.exclusive:
        raise bench.BenchError("Its vote needs main labels that exclude each other.")
    ball = setup.ball
    if ball is not None and not (ball.moves_inputs and ball.norm in ("l1", "l2", "linf")):
        raise bench.BenchError(f"It is attacked and certified in l1, l2 and linf, not {ball.norm}.")
    if setup.params.sigma is None:
        raise bench.BenchError(
            "Give the deviation of its noise, as in --set smoothing.sigma=0.25. Take the one that "
            "the model was trained with. It certifies most samples to about 2σ in L2."
        )
    smoothing = Smoothing(setup)
    if 2 * 0.5**setup.params.votes > smoothing.level:
        raise bench.BenchError(
            f"No vote of {setup.params.votes} is clear enough for an alpha of "
            f"{setup.params.alpha:g}, so it would always abstain. Raise smoothing.votes."
        )
    return smoothing
