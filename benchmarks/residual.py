"""A small residual network, adversarially trained on CIFAR-100's 20 superclasses, and cached.

Unlike the MNIST networks, it does not mask its gradients.
"""

import os
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import bench
from bench.cache.code_hash import source_digest
from bench.cache.store import cached_tensors
from bench.runtime.seeding import seeded
from bench_plugins.models.adversarial import ascend
from bench_plugins.tasks.cifar100 import CLASSES, read_split

EPOCHS, BATCH, ATTACK_STEPS, EPS = 8, 100, 2, 8 / 255


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.branch = nn.Sequential(
            _normed(before, after, 3, stride), nn.ReLU(), _normed(after, after, 3, 1)
        )
        self.shortcut = _normed(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu()


def _normed(before: int, after: int, side: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(before, after, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def _untrained() -> nn.Module:
    return nn.Sequential(
        _normed(3, 32, 3, 2), nn.ReLU(), _Block(32, 32), _Block(32, 64), _Block(64, 128),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 20),
    )  # fmt: skip


def images(split: str, samples: int | None = None) -> tuple[Tensor, Tensor]:
    """The first images of a split, and their superclasses."""
    first = read_split(Path(os.environ["BENCH_DATA"]) / "cifar100", split)[:samples]
    return first.inputs(), first.y[:, len(CLASSES) :].argmax(1)


def cifar20_residual() -> nn.Module:
    network = _untrained()
    network.load_state_dict(cached_tensors(f"models/{source_digest(Path(__file__))}", _trained))
    return network.eval()


def _trained() -> dict[str, Tensor]:
    (x, y), ball = images("train"), bench.Ball.of("linf", EPS)
    with seeded(0):
        network = _untrained().to(memory_format=torch.channels_last)
        batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(x)).split(BATCH)]
        optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=len(batches))
        for step, rows in enumerate(batches):
            loss = partial(lambda at, truth: cross_entropy(network(at), truth), truth=y[rows])
            attacked = ascend(ball, ATTACK_STEPS, x[rows].flip(3) if step % 2 else x[rows], loss)
            optimizer.zero_grad()
            loss(attacked).backward()
            optimizer.step()
            schedule.step()
    return network.state_dict()
