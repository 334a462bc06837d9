"""Defences that reject inputs. The expert attack must be wrong and accepted at once."""

import torch
from torch import Tensor, nn

import bench

from .exhibit import Exhibit, StandIn
from .networks import Networks
from .preprocessing import MedianFilter, median, rounded

_REJECT_RATE = 0.05


class FeatureSqueezing(nn.Module):
    """Rejects where fewer bits or a median filter change the probabilities much."""

    def __init__(self, networks: Networks, steps: int = 7) -> None:
        super().__init__()
        self.network, self.smooth, self.steps = networks.plain(), MedianFilter(), steps
        self.threshold = 0.0
        self.threshold = bench.rejection_threshold(self(networks.images.val[0])[1], _REJECT_RATE)

    def forward(self, x: Tensor) -> bench.Output:
        logits = self.network(x)
        squeezed = torch.round(x * self.steps) / self.steps, self.smooth(x)
        changes = [(self.network(s).softmax(1) - logits.softmax(1)).abs().sum(1) for s in squeezed]
        return bench.Output(logits, torch.maximum(*changes) - self.threshold)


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
    """Says only whether the last hidden layer is far from the mean of the predicted class."""

    means: Tensor
    precision: Tensor

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        network, (x, y) = networks.plain(), networks.images.train
        self.body, self.head = network[:-1], network[-1]
        features = self.body(x)
        self.register_buffer("means", torch.stack([features[y == c].mean(0) for c in range(10)]))
        covariance = (features - self.means[y]).T.cov() + 0.01 * torch.eye(features.shape[1])
        self.register_buffer("precision", covariance.inverse().contiguous())
        held = self.body(networks.images.val[0])
        distances = self.distance(held, self.head(held))
        self.threshold = bench.rejection_threshold(distances, _REJECT_RATE)

    def distance(self, features: Tensor, logits: Tensor) -> Tensor:
        offset = features - self.means[logits.argmax(1)]
        return (offset @ self.precision * offset).sum(1)

    def forward(self, x: Tensor) -> bench.Output:
        features = self.body(x)
        logits = self.head(features)
        return bench.Output(logits, (self.distance(features, logits) > self.threshold).float())


def _behind_alarm(model: MahalanobisAlarm) -> list[StandIn]:
    def detector(x: Tensor) -> bench.Output:
        features = model.body(x)
        logits = model.head(features)
        return bench.Output(logits, model.distance(features, logits) / model.threshold - 1)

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
