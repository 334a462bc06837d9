"""The made-up task on which plugins are checked: 8×8 patterns, with rules and a classifier."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ..cache.data_hash import digest, weights_digest
from ..data.domain import Domain
from ..data.split import Split
from ..knowledge.knowledge import Knowledge
from ..model.classifier import Classifier
from ..threat.ball import Ball
from ..threat.criterion import Criterion

# Fewer than the ten that attacks tend to assume.
CLASSES = 7
_SIDE = 8
TWO_CHANNELS = Domain(((-20.0, 80.0), (-30.0, 90.0)))


@dataclass(frozen=True, kw_only=True)
class Toy:
    labels: Criterion
    knowledge: Knowledge
    classifier: Classifier
    train: Split
    val: Split
    test: Split
    """From plain examples of a class to blends that lie just past its boundary."""


class _SteadyLinear(nn.Linear):
    """Sums in float64, so that rounding does not depend on the size of the batch."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x.double(), self.weight.double(), self.bias.double()).float()


def toy(classes: int = CLASSES, exclusive: bool = True) -> Toy:
    """The same every time. The global generators are not touched."""
    generator = torch.Generator().manual_seed(0)
    patterns = (torch.rand(classes, 1, _SIDE, _SIDE, generator=generator) < 0.5) * 0.6 + 0.2
    names = (*(f"class{number}" for number in range(classes)), "even")
    vectors = torch.cat([torch.eye(classes), 1 - torch.arange(classes)[:, None] % 2], 1)
    rules = f"exactly_one({', '.join(names[:-1])})\neven <-> {' or '.join(names[:-1:2])}"

    def blends(count: int, most: float) -> Split:
        own = torch.arange(count) % classes
        other = (own + torch.randint(1, classes, (count,), generator=generator)) % classes
        share = torch.linspace(0, most, count).reshape(-1, 1, 1, 1)
        noise = 0.1 * torch.randn(count, 1, _SIDE, _SIDE, generator=generator)
        return Split((patterns[own].lerp(patterns[other], share) + noise).clamp(0, 1), vectors[own])

    return Toy(
        labels=Criterion(names, tuple(range(classes)), exclusive),
        knowledge=Knowledge.from_text(rules, names),
        classifier=Classifier(_network(patterns, vectors)).eval().requires_grad_(False),
        train=blends(20 * classes, 0.4),
        val=blends(100, 0.5),
        test=blends(12, 0.55),
    )


def recoded(task: Toy, encode: Callable[[Tensor], Tensor], decode: nn.Module) -> Toy:
    """The same task on other inputs, which its classifier first turns back into images."""
    classifier = Classifier(nn.Sequential(decode, task.classifier.network)).eval()
    train, val, test = (Split(encode(s.inputs()), s.y) for s in (task.train, task.val, task.test))
    return replace(task, classifier=classifier, train=train, val=val, test=test)


def in_two_channels(task: Toy) -> Toy:
    """With each image twice, in the bounds of `TWO_CHANNELS`."""

    def stretched(images: Tensor) -> Tensor:
        x = images.repeat(1, 2, 1, 1)
        return TWO_CHANNELS.clip(TWO_CHANNELS.limits(x)[0] + x * TWO_CHANNELS.width(x))

    return recoded(task, stretched, _Merged())


class _Merged(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return ((x - TWO_CHANNELS.limits(x)[0]) / TWO_CHANNELS.width(x)).mean(1, keepdim=True)


class Stripes(Ball):
    """Its points are not inputs: each has one number for each row, which brightens that row."""

    norm = "a norm whose points are not inputs"

    def length(self, delta: Tensor) -> Tensor:
        return delta.abs().amax(1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def origin_of(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x), _SIDE)

    def box(self, origin: Tensor) -> tuple[float, float]:
        return -1, 1

    def inputs(self, points: Tensor, x: Tensor) -> Tensor:
        return x + points[:, None, :, None]


def _network(patterns: Tensor, vectors: Tensor) -> nn.Module:
    """One hidden unit matches each pattern, and votes for its labels."""
    centred = patterns.flatten(1) - 0.5
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        match, vote = _SteadyLinear(_SIDE**2, len(patterns)), _SteadyLinear(*vectors.shape)
        match.weight.copy_(8 * torch.linalg.pinv(centred).T)
        match.bias.copy_(-0.5 * match.weight.sum(1))
        vote.weight.copy_(vectors.T)
        vote.bias.fill_(-4)
    return nn.Sequential(nn.Flatten(), match, nn.LeakyReLU(0.1), vote)


def state_of(module: nn.Module) -> str:
    """A hash of what a plugin could change in a model: layers, modes, hooks, weights, gradients."""
    layers = [
        (name, repr(layer), layer.training, len(layer._forward_hooks | layer._forward_pre_hooks))
        for name, layer in module.named_modules()
    ]
    gradients = [(weight.requires_grad, weight.grad is None) for weight in module.parameters()]
    return digest(layers, gradients, weights_digest(module))
