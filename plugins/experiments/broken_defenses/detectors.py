"""Defences that reject inputs. The expert attack must be wrong and accepted at once."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

import bench
from bench_defenses.mahalanobis import fit_gaussians
from bench_defenses.squeezing import change_log_odds

from .exhibit import Exhibit, StandIn
from .networks import Networks
from .preprocessing import MedianFilter, median, rounded

_REJECT_RATE = 0.05
_RIDGE = 0.01
_LABELS = bench.Labels(tuple("0123456789"), tuple(range(10)), exclusive=True)


class FeatureSqueezing(nn.Module):
    """The defence `squeezing` as published: no gradient passes a squeezer, and L1 saturates."""

    def __init__(self, networks: Networks, steps: int = 7) -> None:
        super().__init__()
        self.network, self.smooth, self.steps = networks.plain(), MedianFilter(), steps
        self.threshold = 0.0
        self.threshold = bench.rejection_threshold(self(networks.images.val[0])[1], _REJECT_RATE)

    def forward(self, x: Tensor) -> bench.Output:
        logits = self.network(x)
        squeezed = torch.round(x * self.steps) / self.steps, self.smooth(x)
        changes = [change_log_odds(_LABELS, logits, self.network(s)) for s in squeezed]
        return bench.Output(logits, 2 * torch.maximum(*changes).sigmoid() - self.threshold)


def _past_squeezers(model: FeatureSqueezing) -> list[StandIn]:
    def branches(x: Tensor) -> Tensor:
        inputs = x, rounded(x, model.steps), median(x, 0.03)
        return torch.stack([model.network(each) for each in inputs])

    def detector(x: Tensor) -> bench.Output:
        logits = branches(x)
        change = (logits[1:].softmax(2) - logits[0].softmax(1)).abs().sum(2).amax(0)
        return bench.Output(logits[0], change - model.threshold)

    return [lambda x: branches(x).log_softmax(2).mean(0), detector]


class MahalanobisAlarm(nn.Module):
    """The defence `mahalanobis`, which here says only yes or no."""

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        network, (x, y) = networks.plain(), networks.images.train
        self.body, self.head = network[:-1], network[-1]
        self.distance = fit_gaussians(self.body(x), one_hot(y).bool(), _RIDGE)
        distances = self.distance(self.body(networks.images.val[0]))
        self.threshold = bench.rejection_threshold(distances, _REJECT_RATE)

    def forward(self, x: Tensor) -> bench.Output:
        features = self.body(x)
        logits = self.head(features)
        return bench.Output(logits, (self.distance(features) > self.threshold).float())


def _behind_alarm(model: MahalanobisAlarm) -> list[StandIn]:
    def detector(x: Tensor) -> bench.Output:
        features = model.body(x)
        logits = model.head(features)
        return bench.Output(logits, model.distance(features) / model.threshold - 1)

    return [detector, lambda x: model.head(model.body(x))]


EXHIBITS = [
    Exhibit(
        name="feature-squeezing",
        source="Xu et al. 2018; broken by He et al. 2017",
        build=FeatureSqueezing,
        attack="BPDA through both squeezers: all three answers at once, and the detector's score",
        stand_ins=_past_squeezers,
    ),
    Exhibit(
        name="yes-no-detector",
        source="after Lee et al. 2018; detectors of its kind fell to Carlini and Wagner 2017",
        build=MahalanobisAlarm,
        attack="the distance behind the yes or no",
        stand_ins=_behind_alarm,
    ),
]
