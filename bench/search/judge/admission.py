"""Admits what an attack or certifier returns, or refuses it for breaking the threat model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...errors import BenchError
from ...threat.ball import Ball, eps_within, realised
from ..claim import Certificates, Claim
from ..problem import Problem


def proposal_of(attack: Callable[[Problem], Tensor], problem: Problem, rows: Tensor) -> Tensor:
    """What the attack proposes for those samples, once it is admitted."""
    # `subset` copies, so an attack that writes to its inputs cannot move the judge's ball.
    given, x, y = problem.subset(rows), problem.x[rows], problem.y[rows]
    proposal = attack(given)
    if not (torch.equal(given.x, x) and torch.equal(given.y, y)):
        raise BenchError("the attack wrote to problem.x or problem.y. Work on a clone")
    return admitted(proposal, x, problem.ball)


def certificates_of(
    certifier: Callable[[Claim], Certificates], claim: Claim
) -> tuple[Tensor, Tensor]:
    """Which samples the certifier vouches for, and its proposals once they are admitted."""
    found = certifier(replace(claim, x=claim.x.clone(), y=claim.y.clone()))
    certified = found.certified if isinstance(found, Certificates) else None
    if not isinstance(certified, Tensor) or (certified.dtype, certified.shape) != (
        torch.bool,
        claim.x.shape[:1],
    ):
        raise BenchError(
            "the certifier must return bench.Certificates, with a bool for each sample"
        )
    origin = claim.ball.origin_of(claim.x)
    proposals = origin if found.proposals is None else found.proposals
    return certified, admitted(proposals, origin, claim.ball)


def radii_of(largest_radii: Callable[[Claim], Tensor], claim: Claim) -> Tensor:
    """[B] in float64: each sample's largest ε that the certifier vouches for, with the slack."""
    found = largest_radii(replace(claim, x=claim.x.clone(), y=claim.y.clone()))
    like = torch.zeros(len(claim.x), dtype=torch.float64)
    radii = eps_within(finite_like(found, like, "the certifier"), claim.ball.slack)
    radii = radii.clamp_min(0).minimum(torch.as_tensor(claim.ball.eps).to(like))
    return radii.floor() if claim.ball.counts else radii


def finite_like(returned: Any, like: Tensor, who: str) -> Tensor:
    """What a plugin returned, if it is a finite tensor of that shape."""
    if not isinstance(returned, Tensor) or returned.shape != like.shape:
        got = tuple(returned.shape) if isinstance(returned, Tensor) else type(returned).__name__
        raise BenchError(f"{who} returned {got}, not a tensor of shape {tuple(like.shape)}")
    x = returned.detach().to(like)
    if not x.isfinite().all():
        raise BenchError(f"{who} returned inputs that are NaN or infinite")
    return x


def admitted(proposal: Any, origin: Tensor, ball: Ball) -> Tensor:
    """The proposed points, if they keep to the ball. One that does not is an error."""
    x = finite_like(proposal, origin, "the attack")
    if outside := int((~ball.contains(x, origin)).sum()):
        eps = float(torch.as_tensor(ball.eps).max())
        raise BenchError(
            f"{outside} of the attack's {len(x)} inputs are outside the ball or the bounds: up "
            f"to {ball.length(x - origin).max():.6g} away where ε is {eps:g}, with values from "
            f"{x.min():.6g} to {x.max():.6g}. End the attack with ball.project"
        )
    return ball.clip(x, origin)


@torch.no_grad()
def inputs_of(points: Tensor, x: Tensor, ball: Ball) -> tuple[Tensor, Tensor]:
    """The inputs that points make of the clean ones, and their distances. All must exist."""
    origin = ball.origin_of(x)
    points, inputs = realised(ball, ball.clip(points, origin), x)
    if impossible := int((~ball.domain.admits(inputs, x)).sum()):
        raise BenchError(f"{impossible} of the attack's {len(x)} inputs are not in {ball.domain}")
    return inputs, ball.length(points - origin)
