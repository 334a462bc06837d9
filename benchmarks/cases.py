"""The models, samples and threats that the benchmark runs on."""

from dataclasses import dataclass, replace

import published
import torch
from torch import Tensor, nn

from bench.plugin.registry import Registry
from bench.run.datasets import load_dataset
from bench.run.model_loading import factory_for
from bench.run.settings.settings import settings_from

THREATS = {
    "wong-linf": ("mnist_wong2020_fgsm", "linf", 0.3),
    "wong-l2": ("mnist_wong2020_fgsm", "l2", 1.5),
    "certified-linf": ("mnist_wong2018_certified", "linf", 0.1),
    "certified-l2": ("mnist_wong2018_certified", "l2", 1.5),
    "trades-linf": ("mnist_smallcnn_trades", "linf", 0.3),
    "trades-l2": ("mnist_smallcnn_trades", "l2", 1.5),
    "standard-linf": ("mnist_smallcnn_standard", "linf", 0.1),
    "standard-l2": ("mnist_smallcnn_standard", "l2", 1.5),
    "resnet2b-linf": ("cifar10_resnet2b", "linf", 2 / 255),
    "resnet18-linf": ("imagenet_resnet18", "linf", 0.25 / 255),
    "noisy-linf": ("noisy", "linf", 0.3),
    "digits-l2": ("digits", "l2", 0.5),
}


@dataclass(frozen=True)
class Case:
    model: nn.Module
    x: Tensor
    y: Tensor
    norm: str
    eps: float
    randomised: bool = False


class _Noise(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x + 0.05 * torch.randn_like(x)


class _MainScores(nn.Module):
    """The peers know no auxiliary labels."""

    def __init__(self, network: nn.Module, classes: int) -> None:
        super().__init__()
        self.network, self.classes = network, classes

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)[:, : self.classes]


def load_case(name: str, samples: int, model: str = "small", surrogate: bool = False) -> Case:
    """`model` and `surrogate` choose among the networks that a built-in task trains."""
    source, norm, eps = THREATS[name]
    if source.startswith("mnist"):
        return Case(getattr(published, source)(), *published.mnist_test_images(samples), norm, eps)
    if source == "cifar10_resnet2b":
        return Case(
            published.cifar10_resnet2b(), *published.cifar10_test_images(samples), norm, eps
        )
    if source == "imagenet_resnet18":  # the photos have no ImageNet labels
        network, x = published.imagenet_resnet18(), published.animal_photos(samples)
        with torch.no_grad():
            return Case(network, x, network(x).argmax(1), norm, eps)
    if source == "noisy":
        case = load_case("wong-linf", samples)
        return replace(case, model=nn.Sequential(_Noise(), case.model), randomised=True)
    settings = settings_from({"task": source})
    registry = Registry()
    data = load_dataset(settings, registry)
    subject = factory_for(data, settings, registry).load(model, None, surrogate)
    test = data.test.shuffled()[:samples]
    network = _MainScores(subject.network, len(data.labels.main)).eval()
    return Case(network, test.inputs(), data.labels.true_class(test.y), norm, eps)
