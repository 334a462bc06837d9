"""Defences that are added to a trained network, and work on its features or at test time."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    cross_entropy,
    normalize,
    one_hot,
    pad,
    pixel_shuffle,
    pixel_unshuffle,
    softshrink,
)

import bench

from .exhibit import Exhibit, StandIn, backward_as
from .networks import Networks

_EXAMPLES_PER_CLASS = 50
_REJECT_RATE = 0.05


def _examples(networks: Networks) -> Tensor:
    """[classes, examples, C, H, W]: the training images that a defence keeps."""
    x, y = networks.images.train
    return torch.stack([x[y == c][:_EXAMPLES_PER_CLASS] for c in range(10)])


def _hadamard(order: int) -> Tensor:
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    return pair if order == 2 else torch.kron(pair, _hadamard(order // 2))


class KernelDensity(nn.Module):
    """Rejects where the last hidden layer is unlikely among examples of the predicted class."""

    known: Tensor

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        network = networks.plain()
        self.body, self.head = network[:-1], network[-1]
        self.register_buffer("known", self.body(_examples(networks).flatten(0, 1)))
        # The usual distance from an example to its nearest neighbour.
        self.bandwidth = float(torch.cdist(self.known, self.known).kthvalue(2).values.median())
        self.threshold = 0.0
        self.threshold = bench.rejection_threshold(self(networks.images.val[0])[1], _REJECT_RATE)

    def log_densities(self, features: Tensor) -> Tensor:
        distances = torch.cdist(features, self.known).unflatten(1, (10, -1))
        return (-((distances / self.bandwidth) ** 2)).logsumexp(2)

    def forward(self, x: Tensor) -> bench.Output:
        features = self.body(x)
        logits = self.head(features)
        density = self.log_densities(features).gather(1, logits.argmax(1, keepdim=True))[:, 0]
        return bench.Output(logits, -density - self.threshold)


def _into_density(model: KernelDensity) -> list[StandIn]:
    def both(weight: float, x: Tensor) -> Tensor:
        features = model.body(x)
        return model.head(features) + weight * model.log_densities(features)

    return [model, partial(both, 0), partial(both, 1), partial(both, 5)]


class NeighbourVote(nn.Module):
    """The labels of the examples that are nearest in the last hidden layer, by cosine."""

    known: Tensor

    def __init__(self, networks: Networks, k: int = 7) -> None:
        super().__init__()
        self.body, self.k = networks.plain()[:-1], k
        self.register_buffer("known", normalize(self.body(_examples(networks).flatten(0, 1))))

    def similarities(self, x: Tensor) -> Tensor:
        return normalize(self.body(x)) @ self.known.T

    def forward(self, x: Tensor) -> Tensor:
        labels = self.similarities(x).topk(self.k).indices // _EXAMPLES_PER_CLASS
        return one_hot(labels, 10).float().mean(1)


def _soft_neighbours(model: NeighbourVote) -> list[StandIn]:
    def by_class(x: Tensor) -> Tensor:
        return model.similarities(x).unflatten(1, (10, -1))

    def soft_vote(x: Tensor) -> Tensor:
        near = by_class(x)
        edge = near.flatten(1).topk(model.k + 1).values[:, -2:].mean(1)
        return torch.sigmoid((near - edge[:, None, None]) / 0.01).sum(2)

    majority = model.k // 2 + 1
    return [
        lambda x: by_class(x).topk(majority).values.mean(2),
        lambda x: by_class(x).topk(majority).values[..., -1],
        soft_vote,
    ]


class AntiAdversary(nn.Module):
    """Takes a signed step that makes the network surer of its own answer, then asks it again."""

    def __init__(self, network: nn.Module, step: float) -> None:
        super().__init__()
        self.network, self.step = network, step

    def forward(self, x: Tensor) -> Tensor:
        with torch.enable_grad():
            point = x.detach().requires_grad_()
            logits = self.network(point)
            loss = cross_entropy(logits, logits.argmax(1), reduction="sum")
            (gradient,) = torch.autograd.grad(loss, point)
        return self.network(x - self.step * gradient.sign())


class MixupInference(nn.Module):
    """MI-OL: the mean answer on blends with random examples of classes that were not predicted."""

    pool: Tensor

    def __init__(self, networks: Networks, share: float = 0.25, copies: int = 2) -> None:
        super().__init__()
        self.network, self.share, self.copies = networks.plain(), share, copies
        self.register_buffer("pool", _examples(networks))

    def blend(self, x: Tensor, predicted: Tensor) -> Tensor:
        other = (predicted + torch.randint_like(predicted, 1, 10)) % 10
        partner = self.pool[other, torch.randint_like(predicted, _EXAMPLES_PER_CLASS)]
        return x.lerp(partner, self.share)

    def forward(self, x: Tensor) -> Tensor:
        predicted = self.network(x).argmax(1)
        answers = [self.network(self.blend(x, predicted)).softmax(1) for _ in range(self.copies)]
        return torch.stack(answers).mean(0)


def _through_blends(model: MixupInference) -> list[StandIn]:
    return [lambda x: model.network(model.blend(x, model.network(x.detach()).argmax(1)))]


class PixelDeflection(nn.Module):
    """Replaces one pixel in twenty with a random one that is at most `reach` away."""

    def forward(self, x: Tensor, reach: int = 2) -> Tensor:
        count, channels, side, _ = x.shape
        spots = torch.randint(side, (2, count, 1, side * side // 20), device=x.device)
        sources = (spots + torch.randint_like(spots, -reach, reach + 1)).clamp(0, side - 1)
        to, source = ((row * side + col).expand(-1, channels, -1) for row, col in (spots, sources))
        return x.flatten(2).scatter(2, to, x.flatten(2).gather(2, source)).view_as(x)


class WaveletShrinkage(nn.Module):
    """Soft thresholding of the finest Haar details."""

    haar: Tensor

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold
        self.register_buffer("haar", _hadamard(4) / 2)

    def forward(self, x: Tensor) -> Tensor:
        blocks = pixel_unshuffle(x, 2)
        bands = self.haar @ blocks.flatten(2).unflatten(1, (-1, 4))
        bands = torch.cat([bands[:, :, :1], softshrink(bands[:, :, 1:], self.threshold)], 2)
        return pixel_shuffle((self.haar @ bands).view_as(blocks), 2)


class OutputCodes(nn.Module):
    """Predicts the 16 bits of a Hadamard code, and scores a class by its word's correlation."""

    words: Tensor
    weights: Tensor

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.body, (x, y) = networks.plain()[:-1], networks.images.train
        self.register_buffer("words", _hadamard(16)[1:11].clone())
        features = pad(self.body(x), (0, 1), value=1).double()
        gram = features.T @ features + torch.eye(features.shape[1])  # ridge regression
        fitted = torch.linalg.solve(gram, features.T @ self.words[y].double())
        self.register_buffer("weights", fitted.float().contiguous())

    def correlations(self, x: Tensor) -> Tensor:
        return torch.tanh(pad(self.body(x), (0, 1), value=1) @ self.weights) @ self.words.T

    def forward(self, x: Tensor) -> Tensor:
        return normalize(self.correlations(x).relu() + 1e-9, p=1).log()


def _deflection_stack(networks: Networks) -> nn.Module:
    shrinkage = WaveletShrinkage(networks.images.noise)
    return nn.Sequential(PixelDeflection(), shrinkage, OutputCodes(networks))


def _past_deflection_stack(model: Any) -> list[StandIn]:
    deflect, shrink, codes = model

    def straight_through(x: Tensor) -> Tensor:
        deflected = deflect(x)
        return codes.correlations(backward_as(shrink(deflected), deflected))

    return [straight_through, lambda x: codes.correlations(shrink(deflect(x)))]


EXHIBITS = [
    Exhibit(
        name="kernel-density",
        source="Feinman et al. 2017; broken by Carlini and Wagner 2017",
        build=KernelDensity,
        attack="the logits with the detector's score, and with the target class's density",
        stand_ins=_into_density,
    ),
    Exhibit(
        name="nearest-neighbours",
        source="after Papernot and McDaniel 2018; broken by Sitawarin and Wagner 2019",
        build=NeighbourVote,
        attack="the similarity of each class's nearest examples, and a soft vote",
        stand_ins=_soft_neighbours,
    ),
    Exhibit(
        name="anti-adversary",
        source="Alfarra et al. 2022, with one step; broken by Croce et al. 2022",
        build=lambda networks: AntiAdversary(networks.plain(), networks.images.eps),
        attack="the network without the layer, and BPDA with the identity",
        stand_ins=lambda model: [model.network, model],
    ),
    Exhibit(
        name="mixup-inference",
        source="Pang et al. 2020, without training on blends; broken by Tramèr et al. 2020",
        build=MixupInference,
        attack="EOT on the logits of one blend",
        stand_ins=_through_blends,
        randomised=True,
    ),
    Exhibit(
        name="deflection-stack",
        source="pixel deflection and wavelets (Prakash et al. 2018; broken by Athalye and Carlini "
        "2018), then output codes (Verma and Swami 2019; broken by Tramèr et al. 2020)",
        build=_deflection_stack,
        attack="EOT on the correlations before decoding, with and without BPDA for the wavelets",
        stand_ins=_past_deflection_stack,
        randomised=True,
    ),
]
