"""The Pointwise Attack (Schott et al. 2019): takes back the changes that do not matter.

On a staircase, such as a forest, only a few values matter, and only up to a threshold. So values
are also cut short, and some are moved anew, to trade a long change for a shorter one.
"""

import torch
from torch import Tensor

from .queried_sample import Found, QueriedSample, Request, Run

NAME = "pointwise"
_SHARE_OF_RESETS = 0.6


def pointwise(sample: QueriedSample, at: Found, queries: int) -> Run[Found]:
    """Shortens a point that evades. One that does not also climbs, in the room so freed."""
    count, share = sample.at_once, 0.3
    for _ in range(0, queries, count):
        trimmed = _trimmed(sample, at.point, count, share)
        # The fewer values are left to take back, the more is to be had from new ones.
        renews = torch.arange(count, device=trimmed.device) >= (count - 2 if share > 0.1 else 3)
        points = torch.where(renews[:, None], _renewed(sample, at, trimmed), trimmed)
        points = sample.project(points.view_as(sample.origins(count)), _radius(sample, at))
        answers = yield Request(NAME, points)
        merits = answers.evades.double() if at.evades else answers.merit()
        kept = merits >= (1 if at.evades else at.merit())
        trims = kept & ~renews
        share = min(max(share * (1.5 if int(trims.sum()) > 1 else 0.6), 0.01), 0.5)
        if not kept.any():
            continue
        top = merits == merits.max()
        found = Found.among(points, answers, -_energy(sample, points).masked_fill(~top, torch.inf))
        climbs = not at.evades and found.merit() > at.merit()
        if not climbs and int(trims.sum()) > 1:  # what can go one by one can often go at once
            moves = points[trims] - sample.origin
            point = sample.origin + moves.gather(0, moves.abs().argmin(0, keepdim=True))
            joint = Found(point, (yield Request(NAME, point)))
            if joint.evades if at.evades else joint.merit() >= at.merit():
                found = joint
        if climbs or _energy(sample, found.point) <= _energy(sample, at.point):
            at = found
    return at


def _radius(sample: QueriedSample, at: Found) -> float:
    return at.length if at.evades else sample.goal


def _energy(sample: QueriedSample, points: Tensor) -> Tensor:
    """[k]: the length, and among equals in L∞ the one that changes least."""
    moves = points - sample.origin
    return sample.ball.length(moves) + 1e-3 * moves.flatten(1).abs().mean(1)


def _trimmed(sample: QueriedSample, point: Tensor, count: int, share: float) -> Tensor:
    """[count, values]: that share of the changed values, one at least, put back or cut short."""
    move = (point - sample.origin).flatten(1)
    # Long changes are picked more often, since they have most to give.
    keys = sample.uniform(count, sample.size).log() / move.abs().clamp_min(1e-30)
    picks = max(1, round(share * int((move != 0).sum())))
    chosen = keys >= keys.topk(picks).values[:, -1:]
    resets, factors = sample.uniform(2, count, 1)
    factors = factors.sqrt() * (resets > _SHARE_OF_RESETS)
    return sample.origin.flatten(1) + torch.where(chosen, factors * move, move)


def _renewed(sample: QueriedSample, at: Found, trimmed: Tensor) -> Tensor:
    """With some values moved anew. Without scores to tell a gain, only a trade shows one."""
    count, origin = len(trimmed), sample.origin.flatten(1)
    low, high = (limit.flatten(1) for limit in sample.box)
    keys, sides = sample.uniform(2, count, sample.size)
    many, sizes, trades = sample.uniform(3, count, 1)
    chosen = keys <= torch.maximum(keys.amin(1, keepdim=True), many**2 / 8)
    rises = torch.where(origin <= low, True, (sides < 0.5) & (origin < high))
    longest = float((at.point - sample.origin).abs().max()) or _radius(sample, at)
    moved = origin + torch.where(rises, 1, -1) * longest * (0.2 + sizes).clamp_max(1)
    start = trimmed if at.evades else torch.where(trades < 0.5, trimmed, at.point.flatten(1))
    return torch.where(chosen, moved, start)
