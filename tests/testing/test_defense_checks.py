import numpy as np
import pytest
import torch
from torch import nn

import bench
import bench_defenses
from bench.testing import check_defense


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def defense(fit):
    return bench.Defense(name="mine", fit=fit)


def preprocessing(function):
    return lambda setup: nn.Sequential(Function(function), setup.classifier)


def rejecting(rate=None):
    def fit(setup):
        doubts = -setup.apply(setup.classifier, setup.val).amax(1)
        threshold = bench.rejection_threshold(doubts, rate or setup.reject_rate)
        return bench.Rejector(setup.classifier, Function(lambda s: -s.amax(1) - threshold))

    return fit


def after(action):
    def fit(setup):
        action(setup.classifier)
        return rejecting()(setup)

    return fit


def unseeded(setup):
    scale = np.random.default_rng().uniform(0.5, 1)
    return preprocessing(lambda x: scale * x)(setup)


@pytest.mark.slow
@pytest.mark.parametrize("built_in", bench_defenses.register_defenses(), ids=lambda d: d.name)
def test_built_in_defences_pass(built_in):
    check_defense(built_in, **{built_in.noise: 0.1} if built_in.noise else {})


def test_a_sound_defence_passes():
    check_defense(defense(rejecting()))


@pytest.mark.parametrize(
    ("fit", "complaint"),
    [
        (rejecting(rate=0.1), "rejects 10 of 100 validation samples at a rejection rate of 0.03"),
        (unseeded, "two fits with the same seed differ"),
        (after(lambda model: next(model.parameters()).mul_(2)), "changed the classifier"),
        (after(lambda model: model.train()), "changed the classifier"),
        (after(lambda model: model.register_forward_hook(lambda *_: None)), "changed the class"),
        (preprocessing(lambda x: x.mul_(0.9)), "writes to its inputs"),
        (preprocessing(lambda x: x * torch.nan), "NaN"),
        (preprocessing(lambda x: x + 0.1 * torch.randn_like(x)), "randomised"),
        (preprocessing(lambda x: x - x.mean(0) + 0.5), "batch-dependent"),
        (preprocessing(torch.round), "zero-gradients"),
        (lambda setup: None, "not a torch.nn.Module"),
    ],
)
def test_each_fault_is_named(fit, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_defense(defense(fit))


def test_a_defence_may_be_randomised_on_purpose():
    noisy = defense(preprocessing(lambda x: x + 0.1 * torch.randn_like(x)))
    check_defense(noisy, allow=["randomised"])


def test_a_remembered_state_does_not_hide_an_unseeded_fit():
    def fit(setup):
        draw = torch.tensor(np.random.default_rng().uniform(0.5, 1))
        scale = float(setup.remember(lambda: {"scale": draw})["scale"])
        return preprocessing(lambda x: scale * x)(setup)

    with pytest.raises(AssertionError, match="two fits"):
        check_defense(defense(fit))
