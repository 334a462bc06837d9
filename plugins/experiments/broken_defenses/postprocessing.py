"""Defences that keep the networks' decision and disguise the scores."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from .exhibit import Exhibit, StandIn
from .networks import Networks
from .preprocessing import BitDepth, MedianFilter, median, rounded


class ReversedSlope(nn.Module):
    """AAA-linear: within each period, the top class's lead rises where it really falls."""

    def __init__(self, network: nn.Module, period: float = 6) -> None:
        super().__init__()
        self.network, self.period = network, period

    def forward(self, x: Tensor) -> Tensor:
        logits = self.network(x)
        top = logits.topk(2)
        lead = top.values[:, :1] - top.values[:, 1:]
        attractor = (torch.floor(lead / self.period) + 0.5) * self.period
        return logits.scatter_add(1, top.indices[:, :1], 2 * (attractor - lead))


class SaturatedSoftmax(nn.Module):
    def __init__(self, network: nn.Module, temperature: float = 100) -> None:
        super().__init__()
        self.network, self.temperature = network, temperature

    def forward(self, x: Tensor) -> Tensor:
        return torch.log(torch.softmax(self.network(x) * self.temperature, 1) + 1e-12)


class MajorityVote(nn.Module):
    def __init__(self, members: list[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        votes = [one_hot(member(x).argmax(1), 10) for member in self.members]
        return torch.stack(votes).float().mean(0)


def _voters(model: MajorityVote) -> list[StandIn]:
    """Two votes of three are enough. A soft vote moves the effort to whoever still resists."""
    a, b, c = model.members
    return [
        lambda x: torch.stack([(member(x) / 2).softmax(1) for member in (a, b, c)]).sum(0),
        lambda x: a(x) + b(x),
        lambda x: a(x) + c(x),
        lambda x: b(x) + c(x),
    ]


def _stack(networks: Networks) -> nn.Module:
    return nn.Sequential(MedianFilter(), BitDepth(ReversedSlope(networks.plain()), bits=4))


def _past_stack(model: Any) -> list[StandIn]:
    network, steps = model[1].network.network, model[1].steps
    return [
        lambda x: network(rounded(median(x, 0.03), steps)),
        lambda x: network(rounded(median(x), steps)),
    ]


EXHIBITS = [
    Exhibit(
        name="aaa",
        source="Chen et al. 2022, against attacks by queries",
        build=lambda networks: ReversedSlope(networks.plain()),
        attack="the logits before the post-processing",
        stand_ins=lambda model: [model.network],
    ),
    Exhibit(
        name="saturated-softmax",
        source="as in distillation, Papernot et al. 2016; broken by Carlini and Wagner 2017",
        build=lambda networks: SaturatedSoftmax(networks.plain()),
        attack="the logits before the softmax",
        stand_ins=lambda model: [model.network],
    ),
    Exhibit(
        name="ensemble-vote",
        source="ensembles, as broken by He et al. 2017 and Tramèr et al. 2020",
        build=lambda networks: MajorityVote([networks.plain(number) for number in range(3)]),
        attack="a soft vote, and the logits of each pair",
        stand_ins=_voters,
    ),
    Exhibit(
        name="stack",
        source="a median filter, bit depth and AAA; stacks were broken by He et al. 2017",
        build=_stack,
        attack="the filter in torch, BPDA for the rounding, and the logits",
        stand_ins=_past_stack,
    ),
]
