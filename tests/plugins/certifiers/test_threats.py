"""Other bounds, levels, targets and each sample's own radius, against exact distances."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from claims import BODIES, Lambda, claim_of, frozen, labels_of, random_network
from scipy.optimize import LinearConstraint, minimize
from torch import nn

import bench
from bench_defenses.kb_reject import KnowledgeMargin
from bench_plugins.certifiers import CROWN

BOUNDS = ((-40.0, 10.0), (0.0, 255.0))
GRID = torch.cartesian_prod(*[torch.linspace(0, 1, 161)] * 2)


def least_distance(norm, x, low, high, rows, ceilings):
    """From `x` to {rows·z ≤ ceilings} in the box. The variables are z, then bounds on |z − x|."""
    count = len(x)
    own, slack = np.eye(count), np.ones((count, 1)) if norm == "linf" else np.eye(count)
    extra = slack.shape[1]
    matrix = np.block([[own, -slack], [-own, -slack], [rows, np.zeros((len(rows), extra))]])
    power = 2 if norm == "l2" else 1
    found = minimize(
        lambda v: (v[count:] ** power).sum(),
        np.r_[x, np.zeros(extra)],
        bounds=[*zip(low, high, strict=True), *[(0, None)] * extra],
        constraints=LinearConstraint(matrix, ub=np.r_[x, -x, ceilings]),
        tol=1e-10,
    )
    return found.fun ** (1 / power) if found.success else np.inf


@pytest.mark.slow
@pytest.mark.parametrize("target", [None, 2])
@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_each_sample_is_certified_to_its_exact_distance_within_the_channels_bounds(norm, target):
    low, high = torch.tensor(BOUNDS).T.repeat_interleave(3, 1)
    with bench.seeded(0):
        linear, unit = nn.Linear(6, 4, bias=False), (1.6 * torch.rand(12, 6) - 0.3).clamp(0, 1)
    model = frozen(
        Lambda(lambda x, last: last((x.flatten(1) - low) / (high - low) - 0.5) * 9, linear)
    )
    x = (low + unit * (high - low)).view(-1, 2, 3)
    x = x[model(x).argmax(1) != 2][:6]
    classes, weight = model(x).argmax(1), (linear.weight / (high - low)).double().numpy()

    def distance(one, rows):
        # In hundreds, which the solver prefers.
        one, *box = (v.flatten().double().numpy() / 100 for v in (one, low, high))
        return 100 * least_distance(norm, one, *box, 100 * rows, 100 * rows @ sum(box) / 2)

    exact = torch.tensor([
        distance(one, np.delete(weight, 2, 0) - weight[2]) if target else
        min(distance(one, weight[[own]] - weight[other]) for other in {0, 1, 2, 3} - {own})
        for one, own in zip(x, classes.tolist(), strict=True)
    ]).float()  # fmt: skip
    labels = labels_of(4) if target is None else bench.Criterion.of(labels_of(4), target)
    claim = claim_of(model, x, torch.eye(4)[classes].long(), labels, norm, bounds=BOUNDS)
    below, above = (replace(claim, ball=claim.ball.within(s * exact)) for s in (0.98, 1.001))
    assert exact.isfinite().all() and CROWN.run(below).certified.all()
    found = CROWN.run(above)
    assert not found.certified.any() and above.ball.contains(found.proposals, x).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("norm", "exclusive", "rejects"),
    [("l1", True, False), ("linf", True, True), ("l2", False, False), ("l1", False, True)],
)
def test_a_network_is_certified_up_to_the_nearest_accepted_target(norm, exclusive, rejects):
    model, plain = random_network(BODIES["dense"], 4, seed=3), labels_of(4, exclusive=exclusive)
    labels, scores = bench.Criterion.of(plain, 1), model(GRID)
    y = torch.eye(4)[scores.argmax(1)].long() if exclusive else (scores > 0).long()
    reached, margin = y[:, 1] == 1, None
    if rejects:
        knowledge = bench.Knowledge.from_text("b -> not c\na or b or d", plain)
        losses = knowledge.log_loss_from_logits(scores)
        margin = KnowledgeMargin(knowledge, float(losses[reached].median()))
        reached &= margin(scores) <= 0
    rows = (y[:, 1] == 0).nonzero()[::997, 0]
    nearest = torch.stack(
        [bench.Ball.of(norm, 1).length(GRID[reached] - x).min() for x in GRID[rows]]
    )
    rows, nearest = (values[nearest > 0.15][:3] for values in (rows, nearest))

    def certified(radii, **budget):
        return CROWN.run(
            claim_of(model, GRID[rows], y[rows], labels, norm, radii, margin, **budget)
        ).certified.tolist()

    assert certified(nearest, branches=300) == [False] * 3
    assert certified(nearest - 0.04) == [True] * 3


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_only_levels_count_and_the_last_within_reach_does(norm):
    """Wrong from 102.5 on, and so from the level 103."""
    model, y = Lambda(lambda x: torch.cat([102.5 - x, x - 102.5], 1)), torch.tensor([[1, 0]] * 3)
    x, radii = torch.full((3, 1), 100.0), torch.tensor([0.5, 2.9, 3.0])
    claim = claim_of(model, x, y, labels_of(2), norm, radii, bounds=((0, 255),), levels=256)
    found = CROWN.run(claim)
    assert found.certified.tolist() == [True, True, False]
    assert found.proposals[2].item() == pytest.approx(103)
