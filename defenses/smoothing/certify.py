"""Cohen et al.'s CERTIFY, for a known class and with early stopping.

If the true class has a share of at least p > 1/2 under the noise, it wins the endless vote within
σ·Φ⁻¹(p) in L2 (their Theorem 1). The label says which class to count, so no draws select one.

A sample has one stream of noise and one list of looks, whatever the radius, and the looks share α.
So all its certificates rest on one event, that every look's lower bound on p is right, and α covers
them together.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import betaincinv, ndtri
from torch import Tensor

import bench

from .predict import Smoothing, looks_up_to

_VOTES_FOR_A_BRANCH = 2.5
"""10,000 at the standard budget, which can certify up to 3.2σ."""
_FIRST_LOOK = 32
_OF_THE_LAST_LOOK = 0.5
"""Its share of α. It decides the close cases, and the earlier looks only save time."""
_GIVING_UP = 0.002
"""The chance, at each look, of leaving open a sample that holds. No certificate depends on it."""


class Radii(NamedTuple):
    """Confidence bounds on the L2 radius that a sample's true share of the votes gives."""

    low: float
    high: float


def certify(claim: bench.Claim) -> bench.Certificates:
    needed = (claim.reach.cpu() * _l2_length(claim)).tolist()
    looks = _looks(claim)
    votes, alpha = looks[-1]
    most = _smoothing_of(claim).sigma * ndtri(alpha ** (1 / votes))
    if min(needed) >= most:
        raise bench.NotApplicable(
            f"ε needs a radius of {min(needed):.3g} in L2, and {votes:,} votes can certify at most "
            f"{most:.3g}. Raise smoothing.sigma or cohen.votes"
        )

    def holds(row: int) -> bool:
        for radii in _radii(claim, row):
            if radii.low > needed[row] or radii.high <= needed[row]:
                return radii.low > needed[row]
        return False

    certified = [holds(row) for row in range(len(claim.x))]
    return bench.Certificates(torch.tensor(certified, device=claim.x.device))


def largest_radii(claim: bench.Claim) -> Tensor:
    """[B], in the claim's norm."""

    def largest(row: int) -> float:
        best = 0.0
        for radii in _radii(claim, row):
            best = max(best, radii.low)
            if radii.high <= 0:
                break
        return best

    radii = [largest(row) for row in range(len(claim.x))]
    return torch.tensor(radii, dtype=torch.float64) / _l2_length(claim)


def _radii(claim: bench.Claim, row: int) -> Iterator[Radii]:
    """Clopper and Pearson's bounds at each look."""
    smoothing, x = _smoothing_of(claim), claim.x[row : row + 1]
    true = claim.labels.main[int(claim.labels.true_class(claim.y)[row])]
    key = hashlib.sha256(x.cpu().numpy().tobytes() + str(claim.seed).encode()).digest()
    random, right, cast = np.random.default_rng(int.from_bytes(key)), 0, 0
    for votes, alpha in _looks(claim):
        right += int(smoothing.count(x, votes - cast, random)[0, true])
        cast, wrong = votes, votes - right
        low = betaincinv(right, wrong + 1, alpha) if right else 0.0
        high = betaincinv(right + 1, wrong, 1 - _GIVING_UP) if wrong else 1.0
        yield Radii(float(smoothing.sigma * ndtri(low)), float(smoothing.sigma * ndtri(high)))


def _looks(claim: bench.Claim) -> list[tuple[int, float]]:
    """The votes so far at each look, and its share of α."""
    most = claim.params.votes or max(int(_VOTES_FOR_A_BRANCH * claim.budget.branches), _FIRST_LOOK)
    early, alpha = looks_up_to(most, _FIRST_LOOK)[:-1], claim.params.alpha
    last = _OF_THE_LAST_LOOK * alpha if early else alpha
    return [*((votes, (alpha - last) / len(early)) for votes in early), (most, last)]


def _l2_length(claim: bench.Claim) -> float:
    """Of the longest step of length 1 in the claim's norm."""
    return float(claim.x[0].numel() ** 0.5) if claim.ball.norm == "linf" else 1.0


def _smoothing_of(claim: bench.Claim) -> Smoothing:
    if type(claim.model) is not Smoothing:
        raise bench.NotApplicable("the system is not the defence smoothing")
    return claim.model
