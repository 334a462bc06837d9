import pytest
import torch

import bench
from bench.testing import check_certifier


def right_at(claim, steps, model=None):
    """Whether each sample is right at those multiples of ε along the first input."""
    found = torch.ones(len(claim.x), dtype=torch.bool)
    for step in steps:
        x = claim.x + step * claim.ball.eps * torch.eye(claim.x.shape[1])[0]
        scores = (model or claim.model)(x)
        found &= claim.labels.wrongness(scores, claim.y) < 0
    return found


def far(claim):
    return claim.x[:, 0] < 0.2


def without_hooks(claim):
    def model(x):
        for layer in claim.model.network:
            x = layer.forward(x)
        return x

    return right_at(claim, [1], model) & (far(claim) | (len(claim.model.network[0].bias) == 1))


def refusing(claim):
    raise bench.NotApplicable("never")


FAULTS = {
    "plain boundary: a false certificate": lambda claim: right_at(claim, [0.9]),
    "too narrow for attacks: a false certificate": lambda claim: right_at(claim, [0.5, 1]),
    "forward hook makes: a false certificate": without_hooks,
    "rejects all but the nearest: a false": lambda claim: far(claim) | (claim.margin is not None),
    "certified no sample": refusing,
    "with the other samples": lambda claim: far(claim) | (claim.x[:, 0] == claim.x[:, 0].min()),
    "wrote to claim.x": lambda claim: far(claim) & (claim.x.mul_(0.5)[:, 0] > 0),
    "changed the model": lambda claim: far(claim) & claim.model.train().training,
    "one bool for each sample": lambda claim: far(claim).float(),
}


def check(certified, proposals=lambda claim: None):
    def run(claim):
        return bench.Certificates(certified(claim), proposals(claim))

    check_certifier(bench.Certifier(name="mine", run=run))


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(message):
    with pytest.raises(AssertionError, match=message):
        check(FAULTS[message])


def test_a_cautious_certifier_passes_unless_it_proposes_inputs_outside_the_ball():
    check(far, lambda claim: claim.x)
    with pytest.raises(AssertionError, match="certifier's 6 inputs are outside the ball"):
        check(far, lambda claim: claim.x + 0.2)


@pytest.mark.parametrize(
    ("certified", "declared", "message"),
    [
        (lambda claim: claim.x[:, 0].frac() + claim.reach.min() < 0.5, {}, "own radius: a false"),
        (lambda claim: far(claim) | (claim.x[:, 0] > 1), {"supports": ("bounds",)}, "other bounds"),
        (lambda claim: far(claim) | (claim.y.shape[1] > 2), {"supports": ("target",)}, "on top"),
        (far, {"supports": ("features",)}, "in a table, .*a false certificate"),
        (lambda claim: claim.x[:, 0] < 0.45, {"norms": ("l0",)}, "in l0, .*a false certificate"),
    ],
)
def test_what_a_certifier_declares_is_checked(certified, declared, message):
    def run(claim):
        return bench.Certificates(certified(claim))

    with pytest.raises(AssertionError, match=message):
        check_certifier(bench.Certifier(name="mine", run=run, **declared))
