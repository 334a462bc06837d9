"""Certifies each sample by itself, with cheap bounds first."""

from functools import partial

import torch

import bench

from .accepted_boxes import Accepted
from .branch_and_bound import BRANCH_COST, BranchAndBound, Finding
from .capped_logits import reach_a_defense
from .confident_evasions import ConfidentEvasions
from .evasion_polytopes import Evasions, EvasionsOf
from .folding import folded, is_foldable, narrowing_costs
from .margin_bound import LeastMargin, least_log_odds, states
from .network import Network
from .neuron_bounds import bounded, lower_bounds
from .regions import Region, regions_of
from .tables.certify import certify_rows
from .trace_check import translation_error
from .tracing import trace_network

_WORTH_A_TRY_WITHOUT = 5e9
"""Where narrowing takes more multiplications, the roots are first bounded without it."""
_WEAKEST_LEADS = 4
"""How many of the smallest margins' minimisers are used to compare model and network."""


@torch.no_grad()
def certify(claim: bench.Claim) -> bench.Certificates:
    certified, proposals = claim.x.new_zeros(len(claim.x), dtype=torch.bool), claim.x.clone()
    if not len(claim.x):
        return bench.Certificates(certified, proposals)
    network, evasions_of = _network_and_evasions(claim)
    branches = claim.budget.branches * claim.params.effort
    if isinstance(claim.ball, bench.TableBall):
        return certify_rows(claim, network, evasions_of, _decide, branches)
    for row, (region, y) in enumerate(zip(regions_of(claim), claim.y.cpu(), strict=True)):
        evasions = evasions_of(y, network.run(region.centre[None])[0])
        certified[row], evasion, _ = _decide(claim, network, region, evasions, branches)
        if evasion is not None:
            proposals[row] = evasion.view_as(proposals[row])
    return bench.Certificates(certified, claim.ball.project(proposals, claim.x))


def _network_and_evasions(claim: bench.Claim) -> tuple[Network, EvasionsOf]:
    """Traces the network. A margin that cannot be traced may state bounds on itself."""
    labels, margin = claim.labels, claim.margin
    if reach_a_defense(claim):
        return trace_network(claim, with_margin=False), partial(Evasions, labels)
    if (log_odds := least_log_odds(claim)) is not None:
        network = trace_network(claim, with_margin=False)
        return network, partial(ConfidentEvasions, labels, log_odds=log_odds)
    try:
        return trace_network(claim, with_margin=True), partial(Evasions, labels)
    except bench.NotApplicable:
        # Scores that are right everywhere are safe, whatever is rejected.
        network = trace_network(claim, with_margin=False)
    if margin is None or not states(margin, "least_margin"):
        return network, partial(Evasions, labels)
    least = LeastMargin(margin, claim.y.shape[1], claim.x.device)
    return network, partial(Evasions, labels, accepted=Accepted(least, claim.y.shape[1]))


def _decide(
    claim: bench.Claim, network: Network, region: Region, evasions: Evasions, branches: float
) -> Finding:
    if not len(evasions.leads):
        return Finding(True)
    known = bounded(network, region)
    if known is None:
        return Finding(False)
    leads, least = lower_bounds(known, region, evasions.leads)
    worst = least.point[leads.argsort()[:_WEAKEST_LEADS]]
    evasions.doubt += translation_error(claim, network, region, evasions.faces, worst)
    roots = evasions.roots(safe=leads > evasions.doubt[: len(leads)])
    if not len(roots[0]):
        return Finding(True)
    if not is_foldable(known):
        return Finding(False)
    narrowed = _affordable(narrowing_costs(known), branches * BRANCH_COST)
    if sum(narrowed.values()) > _WORTH_A_TRY_WITHOUT:
        search = BranchAndBound(folded(known, region), evasions)
        left, evasion = search.first_round(search.roots(*roots))
        if evasion is not None or not len(left):
            return Finding(evasion is None, evasion)
        roots = left.ceilings, left.mixture, left.tangent
    search = BranchAndBound(folded(known, region, narrowed), evasions)
    return search.run(search.roots(*roots), branches)


def _affordable(costs: list[int], most: float) -> dict[int, int]:
    """The layers to narrow, and their costs. The last ones gain most for theirs."""
    chosen: dict[int, int] = {}
    for index, cost in reversed(list(enumerate(costs))):
        if sum(chosen.values()) + cost <= most:
            chosen[index] = cost
    return chosen
