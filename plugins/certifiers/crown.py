"""Certifies each sample by itself, with cheap bounds first."""

import torch

import bench

from .accepted import Accepted, bound_of
from .evasions import Evasions
from .network import Network
from .neurons import bounded, folded, lower_bounds, refined
from .regions import Region, regions_of
from .search import Finding, Search
from .tracing import traced

# A branch of a dearer network counts as several.
_BRANCH_COST = 50_000
_SLOPE_STEPS = 5


@torch.no_grad()
def certify(claim: bench.Claim) -> bench.Certificates:
    certified, proposals = claim.x.new_zeros(len(claim.x), dtype=torch.bool), claim.x.clone()
    if not len(claim.x):
        return bench.Certificates(certified, proposals)
    least = bound_of(claim.margin)
    accepted = None if least is None else Accepted(least, claim.y.shape[1])
    network = _network(claim, with_margin=accepted is None)
    branches = claim.budget.branches * claim.params.effort
    for row, (region, y) in enumerate(zip(regions_of(claim), claim.y.cpu(), strict=True)):
        evasions = Evasions(claim.labels, y, network.run(region.centre[None])[0], accepted)
        certified[row], evasion = _decide(network, region, evasions, branches)
        if evasion is not None:
            proposals[row] = evasion.view_as(proposals[row])
    return bench.Certificates(certified, claim.ball.project(proposals, claim.x))


def _network(claim: bench.Claim, with_margin: bool) -> Network:
    try:
        return traced(claim, with_margin)
    except bench.NotApplicable:
        if not with_margin:
            raise
    # Scores that are right everywhere are safe, whatever is rejected.
    return traced(claim, with_margin=False)


def _decide(network: Network, region: Region, evasions: Evasions, branches: float) -> Finding:
    if not len(evasions.leads):
        return Finding(True)
    known = bounded(network, region)
    if not (known.high - known.low).isfinite().all():
        return Finding(False)
    safe = lower_bounds(known, region, evasions.leads, 0) > evasions.doubt[: len(evasions.leads)]
    ceilings = evasions.ceilings(safe)
    if not len(ceilings):
        return Finding(True)
    small = folded(known, 2 * network.cost)
    if small is not None:
        small = folded(refined(small, region, _SLOPE_STEPS), torch.inf)
    search = Search(small or known, region, evasions, is_folded=small is not None)
    return search.run(ceilings, branches / max(1, search.known.network.cost / _BRANCH_COST))
