"""Runs a certifier on one shard: at the shard's radius, or in search of each sample's largest."""

import math
import time
from dataclasses import replace

import torch
from torch import Tensor

from ..errors import NotApplicable, describe
from ..evidence.manifest import NO_DEFENSE
from ..plugin.entries import Certifier
from ..search.claim import Activation, Claim
from ..search.judge.admission import certificates_of, radii_of
from ..search.problem import Budget
from ..system.system import System
from ..threat.ball import per_sample
from .attempt import Attempt, Columns, Examples

_HALVINGS = 7
_SHARE_OF_THE_BRANCHES = 1 / 16
"""For each halving. About half of them fail, and a failure costs all that it may."""


def certify(
    certifier: Certifier,
    attempt: Attempt,
    system: System,
    budget: Budget,
    seed: int,
    activations: tuple[Activation, ...],
) -> tuple[Columns, Examples]:
    shard, judge, started = attempt.shard, attempt.judge, time.perf_counter()
    claim = Claim(
        x=judge.x,
        y=judge.y,
        labels=judge.criterion,
        ball=judge.ball,
        model=system.judged,
        margin=system.margin,
        budget=budget,
        params=shard.params,
        seed=seed,
        batch_size=judge.batch_size,
        activations=activations,
        trees=system.judged_trees,
    )
    try:
        require_whole_inputs(system)
        if shard.eps == math.inf and certifier.largest_radii:
            radii, proposals = radii_of(certifier.largest_radii, claim), attempt.ledger.origin
        elif shard.eps == math.inf:
            radii, proposals = _by_bisection(certifier, claim, attempt, system)
        else:
            sure, proposals = certificates_of(certifier.run, claim)
            radii = sure.cpu().double() * shard.eps
    except NotApplicable as reason:
        return {"not_applicable": describe(reason).rstrip(".")}, {}
    ruling = judge.rule(system, proposals)
    attempt.keep_perturbations(system, ruling)
    columns = attempt.columns(ruling)
    columns["certified_to"] = [radius or None for radius in radii.tolist()]
    columns["seconds"] = (time.perf_counter() - started) / len(judge.x)
    return columns, attempt.worst_inputs(shard.stem(system.name), ruling, ruling.evaded)


def _by_bisection(
    certifier: Certifier, claim: Claim, attempt: Attempt, system: System
) -> tuple[Tensor, Tensor]:
    """Each sample's largest radius that was certified, and the nearest evasion met on the way."""
    assert attempt.block.evaded_at is not None
    high = attempt.block.evaded_at.to(claim.x).clamp_max(claim.ball.eps)
    low, nearest = torch.zeros_like(high), attempt.ledger.origin
    branches = math.ceil(_SHARE_OF_THE_BRANCHES * claim.budget.branches)
    claim = replace(claim, budget=replace(claim.budget, branches=branches))
    for _ in range(_HALVINGS):
        radii = (low + high) / 2
        sure, points = certificates_of(certifier.run, replace(claim, ball=claim.ball.within(radii)))
        evaded_at = attempt.judge.rule(system, points).evaded_at.to(high)
        nearest = torch.where(per_sample(evaded_at < high, points), points, nearest)
        low, high = torch.where(sure, radii, low), torch.where(sure, high, radii).fmin(evaded_at)
    return (low.floor() if claim.ball.counts else low).cpu().double(), nearest


def require_whole_inputs(system: System) -> None:
    """A traced model leaves out its cast to integers, which changes nothing only on the levels."""
    signature, wrapped = system.info.signature, system.info.defense != NO_DEFENSE
    takes_reals = signature is None or (signature.dtype or "float").startswith("float")
    if wrapped and system.margin is None and not takes_reals:
        raise NotApplicable("the model takes integers, and its defence may give it other numbers")
