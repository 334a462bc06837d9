"""Certifies each sample by itself, with cheap bounds first."""

import torch

import bench

from .accepted_boxes import Accepted
from .branch_and_bound import BranchAndBound, Finding
from .evasion_polytopes import Evasions
from .margin_bound import LeastMargin, has_bound
from .network import Network
from .neuron_bounds import bounded, folded, refine_bounds
from .regions import Region, regions_of
from .relaxation import Relaxation, initial_alpha
from .tables.certify import certify_rows
from .trace_check import translation_error
from .tracing import trace_network

# A branch of a dearer network counts as several.
_BRANCH_COST = 50_000
_SLOPE_STEPS = 5
_WEAKEST_LEADS = 4
"""How many of the smallest margins' minimisers are used to compare model and network."""


@torch.no_grad()
def certify(claim: bench.Claim) -> bench.Certificates:
    certified, proposals = claim.x.new_zeros(len(claim.x), dtype=torch.bool), claim.x.clone()
    if not len(claim.x):
        return bench.Certificates(certified, proposals)
    network, accepted = _network_and_boxes(claim)
    branches = claim.budget.branches * claim.params.effort
    if isinstance(claim.ball, bench.TableBall):
        return certify_rows(claim, network, accepted, _decide, branches)
    for row, (region, y) in enumerate(zip(regions_of(claim), claim.y.cpu(), strict=True)):
        evasions = Evasions(claim.labels, y, network.run(region.centre[None])[0], accepted)
        certified[row], evasion, _ = _decide(claim, network, region, evasions, branches)
        if evasion is not None:
            proposals[row] = evasion.view_as(proposals[row])
    return bench.Certificates(certified, claim.ball.project(proposals, claim.x))


def _network_and_boxes(claim: bench.Claim) -> tuple[Network, Accepted | None]:
    """Traces the network. A margin that cannot be traced is bounded by its `least_margin`."""
    try:
        return trace_network(claim, with_margin=True), None
    except bench.NotApplicable:
        # Scores that are right everywhere are safe, whatever is rejected.
        network = trace_network(claim, with_margin=False)
    if claim.margin is None or not has_bound(claim.margin):
        return network, None
    least = LeastMargin(claim.margin, claim.y.shape[1], claim.x.device)
    return network, Accepted(least, claim.y.shape[1])


def _decide(
    claim: bench.Claim, network: Network, region: Region, evasions: Evasions, branches: float
) -> Finding:
    if not len(evasions.leads):
        return Finding(True)
    known = bounded(network, region)
    if known is None:
        return Finding(False)
    relaxation = Relaxation(known.network, region, known.low, known.high)
    leads, least = relaxation.bound(evasions.leads, initial_alpha(known.low, known.high))
    worst = least.point[leads.argsort()[:_WEAKEST_LEADS]]
    evasions.doubt += translation_error(claim, network, region, evasions.faces, worst)
    ceilings = evasions.ceilings(safe=leads > evasions.doubt[: len(leads)])
    if not len(ceilings):
        return Finding(True)
    small = folded(known, 2 * network.cost)
    if small is not None:
        small = folded(refine_bounds(small, region, _SLOPE_STEPS), torch.inf)
    search = BranchAndBound(small or known, region, evasions, is_folded=small is not None)
    return search.run(ceilings, branches / max(1, search.known.network.cost / _BRANCH_COST))
