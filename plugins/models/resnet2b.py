"""`cifar10_resnet2b` of Wang et al. 2021: a small residual network, adversarially trained."""

import os
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

import bench

WEIGHTS = "models/cifar10_resnet2b.safetensors"
"""Under $BENCH_DATA."""


class Normalise(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: tuple[float, ...], deviation: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean)[:, None, None], persistent=False)
        self.register_buffer("deviation", torch.tensor(deviation)[:, None, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.deviation


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, padding=1)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1)
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.append(nn.Conv2d(before, after, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        return (self.conv2(self.conv1(x).relu()) + self.shortcut(x)).relu()


def resnet2b() -> nn.Module:
    """Without weights. From images [B, 3, 32, 32] in [0, 1] to ten logits."""
    parts = OrderedDict(
        normalise=Normalise((0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)),
        conv1=nn.Conv2d(3, 8, 3, stride=2, padding=1),
        relu1=nn.ReLU(),
        layer1=nn.Sequential(_Block(8, 16), _Block(16, 16)),
        flat=nn.Flatten(),
        linear1=nn.Linear(16 * 8 * 8, 100),
        relu2=nn.ReLU(),
        linear2=nn.Linear(100, 10),
    )
    return nn.Sequential(parts)


def build(setup: bench.ModelSetup) -> nn.Module:
    if setup.input_shape != (3, 32, 32) or not setup.dataset.domain.is_unit:
        raise bench.BenchError("resnet2b takes CIFAR-10's images in [0, 1]. Give --task cifar10.")
    network = resnet2b()
    if setup.has_weights:
        return network
    advice = "Put the published weights there, or give them to --weights."
    root = os.environ.get("BENCH_DATA")
    if not root or not Path(root, WEIGHTS).exists():
        raise bench.BenchError(f"There is no $BENCH_DATA/{WEIGHTS}. {advice}")
    try:
        network.load_state_dict(load_file(Path(root, WEIGHTS)))
    except (SafetensorError, RuntimeError) as error:
        raise bench.BenchError(f"$BENCH_DATA/{WEIGHTS} is not resnet2b's. {advice}") from error
    return network


MODEL = bench.Model(
    name="resnet2b",
    title="ResNet-2b",
    summary="The published cifar10_resnet2b, with its weights from $BENCH_DATA/models",
    build=build,
)
