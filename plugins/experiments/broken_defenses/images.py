"""The gallery's two data sets."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

import bench

from ...tasks.cifar100 import CLASSES, read_split
from ...tasks.idx import read_idx

SAMPLES = 100
_VALIDATION = 500
_CIFAR_CLASSES = list(range(0, len(CLASSES), 10))

Labelled = tuple[Tensor, Tensor]
"""Images [N, C, H, W] in [0, 1], and their classes [N] from 0 to 9."""


@dataclass(frozen=True, kw_only=True)
class Images:
    name: str
    title: str
    train: Labelled
    val: Labelled
    test: Labelled
    eps: float
    """In L∞. It leaves the undefended network some accuracy, so that attacks can differ."""
    noise: float
    """The standard deviation of a defence's noise."""
    epochs: int


def _mnist(setup: bench.ExperimentSetup) -> Images:
    folder = setup.folder("mnist")
    if folder is None:
        raise bench.BenchError(
            "The gallery needs MNIST's four IDX files. Put them in $BENCH_DATA/mnist."
        )
    (x, y), (x_test, y_test) = (read_idx(folder, split) for split in ("train", "t10k"))
    _require_enough(len(x), folder)
    return Images(
        name="mnist",
        title=f"MNIST: a 784-64-64-10 perceptron, {SAMPLES} images, L∞ 0.1",
        train=(x[_VALIDATION:20_500, None] / 255, y[_VALIDATION:20_500]),
        val=(x[:_VALIDATION, None] / 255, y[:_VALIDATION]),
        test=(x_test[:SAMPLES, None] / 255, y_test[:SAMPLES]),
        eps=0.1,
        noise=0.1,
        epochs=3,
    )


def _cifar(setup: bench.ExperimentSetup) -> Images:
    folder = setup.folder("cifar100")
    if folder is None:
        raise bench.BenchError(
            "The gallery needs CIFAR-100's parquet files. Put them in $BENCH_DATA/cifar100."
        )
    pool, test = (_ten_classes(read_split(folder, split)) for split in ("train", "test"))
    pool = pool.shuffled()
    _require_enough(len(pool), folder)
    return Images(
        name="cifar",
        title=f"Every tenth class of CIFAR-100: a small CNN, {SAMPLES} images, L∞ 2/255",
        train=_labelled(pool[_VALIDATION:]),
        val=_labelled(pool[:_VALIDATION]),
        test=_labelled(test[:SAMPLES]),
        eps=2 / 255,
        noise=0.03,
        epochs=15,
    )


def _require_enough(count: int, folder: Path) -> None:
    if count < 2 * _VALIDATION:
        raise bench.BenchError(
            f"{folder} has only {count} training images of the gallery's classes, and it needs "
            f"{2 * _VALIDATION}. Download the whole data set."
        )


def _ten_classes(split: bench.Split) -> bench.Split:
    return split[torch.nonzero(split.y[:, _CIFAR_CLASSES].any(1))[:, 0]]


def _labelled(split: bench.Split) -> Labelled:
    return split.inputs(), split.y[:, _CIFAR_CLASSES].argmax(1)


DATA_SETS: dict[str, Callable[[bench.ExperimentSetup], Images]] = {"mnist": _mnist, "cifar": _cifar}
