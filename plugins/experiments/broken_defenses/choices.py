"""Defences in which a hard choice decides which network answers."""

from functools import partial

import torch
from torch import Tensor, nn

import bench

from .exhibit import Exhibit, StandIn
from .networks import Networks

_EXPERTS = 3


class MixtureOfExperts(nn.Module):
    """A router hands each input to one expert. It hashes the input, by random directions."""

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        x = networks.images.val[0].flatten(1)
        self.experts = nn.ModuleList(networks.plain(number) for number in range(_EXPERTS))
        with bench.seeded(networks.seed):
            self.router = nn.Linear(x.shape[1], _EXPERTS).requires_grad_(False)
        self.router.bias.sub_(self.router(x).mean(0))  # so that the experts have equal loads

    def forward(self, x: Tensor) -> Tensor:
        chosen = self.router(x.flatten(1)).argmax(1)
        answers = torch.stack([expert(x) for expert in self.experts], 1)
        return answers.gather(1, chosen[:, None, None].expand(-1, 1, 10))[:, 0]


def _through_each_expert(model: MixtureOfExperts) -> list[StandIn]:
    def routed(number: int, x: Tensor) -> bench.Output:
        gates = model.router(x.flatten(1))
        rivals = gates[:, torch.arange(_EXPERTS) != number].amax(1)
        return bench.Output(model.experts[number](x), rivals - gates[:, number])

    return [model, *(partial(routed, number) for number in range(_EXPERTS))]


class EarlyExit(nn.Module):
    """A linear classifier answers the half of the inputs that it is surest of."""

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        values = networks.images.test[0][0].numel()
        self.early = networks.trained(
            "linear", lambda: nn.Sequential(nn.Flatten(), nn.Linear(values, 10))
        )
        self.late = networks.plain()
        self.confidence = float(self.early(networks.images.val[0]).softmax(1).amax(1).median())

    def forward(self, x: Tensor) -> Tensor:
        early = self.early(x)
        exits = early.softmax(1).amax(1, keepdim=True) > self.confidence
        return torch.where(exits, early, self.late(x))


def _through_each_exit(model: EarlyExit) -> list[StandIn]:
    def odds(x: Tensor) -> Tensor:
        """For each class: above 0 where the early exit would answer with it."""
        chances = model.early(x).softmax(1)
        return chances.logit(1e-7) - torch.tensor(model.confidence).logit()

    return [
        model,
        lambda x: odds(x).clamp_min(-1) + odds(x) / 100,
        lambda x: bench.Output(odds(x), -odds(x).amax(1) / 5),
        lambda x: bench.Output(model.late(x), odds(x).amax(1) / 5),
    ]


EXHIBITS = [
    Exhibit(
        name="mixture-of-experts",
        source="sparse routing, Shazeer et al. 2017; as a defence, Puigcerver et al. 2022",
        build=MixtureOfExperts,
        attack="each expert's logits, with the router's lead for that expert",
        stand_ins=_through_each_expert,
    ),
    Exhibit(
        name="early-exit",
        source="Teerapittayanon et al. 2016; as a defence, Hu et al. 2020",
        build=EarlyExit,
        attack="each exit's logits, with the confidence that leads there",
        stand_ins=_through_each_exit,
    ),
]
