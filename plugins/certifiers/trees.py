"""Certifies tree ensembles, by the host's mixed-integer program."""

import torch
from torch import Tensor

import bench


def certify(claim: bench.Claim) -> bench.Certificates:
    """It proves that the answer is right, which holds whatever a defence rejects."""
    assert claim.trees is not None
    ball, origin = claim.ball, claim.ball.origin_of(claim.x)

    def scores(points: Tensor, rows: Tensor) -> Tensor:
        inputs = ball.inputs(points, claim.x[rows])
        outputs = [claim.model(part) for part in inputs.split(claim.batch_size)]
        return torch.cat([one if isinstance(one, Tensor) else one.scores for one in outputs])

    branches = claim.budget.branches * claim.params.effort
    return bench.solve_trees(claim.trees, scores, origin, claim.y, claim.labels, ball, branches)
