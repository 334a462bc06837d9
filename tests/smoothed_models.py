"""Votes on models whose share of the votes is known in closed form."""

import numpy as np
import torch
from scipy.special import ndtr
from scipy.stats import binom
from torch import nn

import bench
from bench.model.classifier import Classifier
from bench.search.problem import BUDGETS
from bench_defenses.smoothing import COHEN, SMOOTHING

SIGMA = 0.1
WIDE = bench.Domain(((-10, 10),))


def half_spaces(inputs=2):
    """Class 0 where the first input is above 0, which is also the distance to the boundary."""
    model = nn.Linear(inputs, 2, bias=False).requires_grad_(False)
    model.weight.copy_(torch.tensor([[1.0], [-1.0]]) * torch.eye(inputs)[0])
    return model


def at_distances(distances, inputs=2):
    """Inputs that all differ, so that each gets noise of its own."""
    x = torch.linspace(-1, 1, len(distances))[:, None].repeat(1, inputs)
    x[:, 0] = torch.as_tensor(distances)
    return x


def labels_of(classes):
    return bench.Criterion(tuple(map(str, range(classes))), tuple(range(classes)), True)


def vote_on(model, classes=2, batch_size=4096, **params):
    setup = bench.DefenseSetup(
        classifier=Classifier(model).eval(),
        labels=labels_of(classes),
        train=None,
        val=None,
        knowledge=None,
        reject_rate=0.1,
        params=SMOOTHING.params(**{"sigma": SIGMA} | params),
        seed=0,
        device=torch.device("cpu"),
        batch_size=batch_size,
        cache_key="",
    )
    return SMOOTHING.fit(setup)


def claim_on(vote, x, eps, norm="l2", seed=0, **params):
    """That class 0 holds."""
    return bench.Claim(
        x=x,
        y=torch.eye(len(vote.labels.names), dtype=torch.long)[0].repeat(len(x), 1),
        labels=vote.labels,
        ball=bench.Ball.of(norm, eps, WIDE),
        model=vote,
        margin=None,
        budget=BUDGETS["standard"],
        params=COHEN.params(**params),
        seed=seed,
    )


def evaluate_smoothed(model, x, y, sigma=SIGMA, params=None, **settings):
    usual = {"defense": "smoothing", "attack": "worst-case", "norm": "l2", "quiet": True}
    params = {"smoothing": {"sigma": sigma}} | (params or {})
    return bench.evaluate(model, x, y, params=params, **usual | settings)


def chance_of_accepting(share, votes=(16, 32, 64, 128, 256), alpha=0.001):
    """Of two classes: that the vote's answer is one that each copy votes for with that chance."""
    undecided, cast, accepted = np.ones(1), 0, 0.0
    for look in votes:
        undecided = np.convolve(undecided, binom.pmf(range(look - cast + 1), look - cast, share))
        own, cast = np.arange(look + 1), look
        clear = 2 * binom.cdf(np.minimum(own, look - own), look, 0.5) <= alpha / len(votes)
        accepted += undecided[clear & (own > look / 2)].sum()
        undecided[clear] = 0
    return accepted


def worst_case_at(clean, attacked):
    """In percent, from each sample's distance to a plane in units of σ: clean, and at its least."""
    right = [chance_of_accepting(share) for share in ndtr(clean)]
    wrong = [chance_of_accepting(share) for share in ndtr(-attacked)]
    return 100 * np.minimum(right, 1 - np.array(wrong)).mean()
