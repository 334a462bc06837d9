"""Defences that draw at random. The expert attack averages over draws (EOT)."""

import random

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, one_hot, pad

from .exhibit import Exhibit
from .networks import Networks
from .preprocessing import rounded


class NoisyVotes(nn.Module):
    def __init__(self, network: nn.Module, sigma: float, copies: int = 7) -> None:
        super().__init__()
        self.network, self.sigma, self.copies = network, sigma, copies

    def forward(self, x: Tensor) -> Tensor:
        votes = x.new_zeros(x.shape[0], 10)
        for _ in range(self.copies):
            votes += one_hot(self.network(x + self.sigma * torch.randn_like(x)).argmax(1), 10)
        return votes / self.copies


class NoiseThenQuantisation(nn.Module):
    def __init__(self, network: nn.Module, sigma: float, steps: int = 7) -> None:
        super().__init__()
        self.network, self.sigma, self.steps = network, sigma, steps

    def forward(self, x: Tensor) -> Tensor:
        noisy = (x + self.sigma * torch.randn_like(x)).clamp(0, 1)
        return self.network(torch.round(noisy * self.steps) / self.steps)


class ResizeAndPad(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        spare = random.randint(0, 3)
        left, top = random.randint(0, spare), random.randint(0, spare)
        smaller = interpolate(x, size=x.shape[-1] - spare, mode="nearest")
        return pad(smaller, (left, spare - left, top, spare - top))


class ActivationPruning(nn.Module):
    """Keeps what as many draws as there are units would pick, each in proportion to its size."""

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1)
        share = flat.abs() / flat.abs().sum(1, keepdim=True).clamp_min(1e-12)
        kept = 1 - (1 - share) ** flat.shape[1]
        return (flat * (torch.rand_like(kept) < kept) / kept.clamp_min(1e-6)).view_as(x)


def _pruned(networks: Networks) -> nn.Module:
    model = nn.Sequential()
    for layer in networks.plain():
        model.append(layer)
        if isinstance(layer, nn.ReLU):
            model.append(ActivationPruning())
    return model


def _unpruned(model: nn.Sequential) -> nn.Module:
    return nn.Sequential(*(layer for layer in model if not isinstance(layer, ActivationPruning)))


def _noisy(x: Tensor, sigma: float) -> Tensor:
    return x + sigma * torch.randn_like(x)


EXHIBITS = [
    Exhibit(
        name="noisy-votes",
        source="Cao and Gong 2017; the vote of Cohen et al. 2019, without training on noise",
        build=lambda networks: NoisyVotes(networks.plain(), networks.images.noise),
        attack="EOT on the logits of one noisy copy",
        stand_ins=lambda model: [lambda x: model.network(_noisy(x, model.sigma))],
        randomised=True,
    ),
    Exhibit(
        name="noise-quantisation",
        source="randomised discretisation, after Zhang and Liang 2019",
        build=lambda networks: NoiseThenQuantisation(networks.plain(), networks.images.noise),
        attack="EOT, and BPDA with the identity",
        stand_ins=lambda model: [
            lambda x: model.network(rounded(_noisy(x, model.sigma).clamp(0, 1), model.steps))
        ],
        randomised=True,
    ),
    Exhibit(
        name="random-resizing",
        source="Xie et al. 2018; broken by Athalye et al. 2018",
        build=lambda networks: nn.Sequential(ResizeAndPad(), networks.plain()),
        attack="EOT",
        stand_ins=lambda model: [model],
        randomised=True,
    ),
    Exhibit(
        name="activation-pruning",
        source="Dhillon et al. 2018; broken by Athalye et al. 2018",
        build=_pruned,
        attack="the network without pruning, which is its mean, and EOT",
        stand_ins=lambda model: [_unpruned(model), model],
        randomised=True,
    ),
]
