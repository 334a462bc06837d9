"""Certifies each row of a table by itself."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import bench

from ..branch_and_bound import Finding
from ..evasion_polytopes import Evasions, EvasionsOf
from ..network import Network
from ..regions import Region
from .case_search import CaseSearch

Decide = Callable[[bench.Claim, Network, Region, Evasions, float], Finding]


def certify_rows(
    claim: bench.Claim, network: Network, evasions_of: EvasionsOf, decide: Decide, branches: float
) -> bench.Certificates:
    """`decide` bounds the network on a convex region. Each sample gets that many `branches`."""
    assert isinstance(claim.ball, bench.TableBall)
    certified = claim.x.new_zeros(len(claim.x), dtype=torch.bool)
    proposals, reaches = claim.ball.origin_of(claim.x), claim.reach.tolist()
    radii = torch.as_tensor(claim.ball.eps).expand(len(claim.x)).tolist()

    def on_region(evasions: Callable[[], Evasions], region: Region, given: float) -> Finding:
        return decide(claim, network, region, evasions(), given)  # it adds to their doubt

    def strength(evasions: Evasions, x: Tensor) -> Tensor:
        return evasions.strength(network.run(x))

    for row, (x, y) in enumerate(zip(claim.x.cpu().split(1), claim.y.cpu(), strict=True)):
        evasions = partial(evasions_of, y, network.run(x.double())[0])
        search = CaseSearch(
            ball=claim.ball.within(radii[row]),
            x=x,
            decide=partial(on_region, evasions),
            strength=partial(strength, evasions()),
        )
        certified[row], evasion, _ = search.run(reaches[row], branches)
        if evasion is not None:
            proposals[row] = evasion
    return bench.Certificates(certified, proposals)
