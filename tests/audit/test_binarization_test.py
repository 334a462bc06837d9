from types import SimpleNamespace

import pytest
import torch
from linear_toys import linear_problem
from torch import nn

import bench
from bench.audit.binarization_test import Planter
from bench.audit.last_layers import heads_of, refitted
from bench.search.judge.verdict import run_exactly


class Vote(nn.Module):
    """One-hot, from two networks on two copies of each input."""

    def __init__(self, network, noise):
        super().__init__()
        hidden = nn.Sequential(nn.Flatten(), nn.Linear(36, 5), nn.Linear(5, 5, bias=False))
        hidden[1].load_state_dict(network[1].state_dict())
        nn.init.eye_(hidden[2].weight)
        self.members, self.noise = nn.ModuleList([network, hidden]), noise

    def forward(self, x):
        copies = x.repeat_interleave(2, 0)
        copies = copies + self.noise * torch.randn_like(copies)
        logits = sum(member(copies) for member in self.members).view(len(x), 2, 5).sum(1)
        return torch.eye(5)[logits.argmax(1)]


def planter_for(norm, eps, noise):
    network, x, y = linear_problem(samples=6)
    model = Vote(network, noise).requires_grad_(False)
    system = SimpleNamespace(judged=model, batch_size=512, repeatable=not noise)
    system.answer = lambda x, size: run_exactly(model, x, size)
    labels, ball = bench.Criterion(tuple("abcde"), range(5), True), bench.Ball.of(norm, eps)
    planter = Planter(system, heads_of(system, x), labels, ball, x[:1], torch.eye(5)[y[:1]].long())
    return planter, model, x[y != y[0]][:1]


@pytest.mark.parametrize(("norm", "eps", "noise"), [("linf", 0.01, 0), ("l2", 0.05, 1e-4)])
def test_a_planted_input_evades_a_vote_until_its_last_layers_are_put_back(norm, eps, noise):
    with bench.seeded(0):
        planter, model, other = planter_for(norm, eps, noise)
        planted, truth = planter.plant(other), planter.y.float()
        assert planter.heads == [model.members[0][1], model.members[1][2]]
        assert planter.ball.length(planted.x - planter.x) == pytest.approx(eps, rel=1e-4)
        with refitted(planter.heads, planted.weights):
            assert torch.equal(model(planter.x), truth)
            assert not torch.equal(model(planted.x), truth)
        assert torch.equal(model(planted.x), truth) and planter.heads[1].bias is None
        assert not planted.guessed


def test_nothing_is_planted_under_noise_far_larger_than_the_ball():
    with bench.seeded(0), pytest.raises(bench.NotApplicable, match="randomness drowns"):
        planter, _, other = planter_for("linf", 1e-4, 0.05)
        planter.plant(other)
