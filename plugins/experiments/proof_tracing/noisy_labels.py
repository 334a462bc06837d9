"""Govindarajulu and White, Experiment 3: odd, even and divisible by four under label noise."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

import bench

from ...models.cnn import convolutional_network
from ...tasks.idx import read_idx
from ..means import INTERVALS, draw_line, with_interval
from .training import accuracies, outputs, train_on_both_terms, training_seconds

LABELS = ("odd", "divisible_4", "even")
_SHAPE = (1, 28, 28)
_BATCH_SIZE = 32


@dataclass(frozen=True)
class Size:
    seeds: int
    samples: tuple[int, ...]
    noise: tuple[float, ...]
    epochs: int = 64
    """Enough to fit flipped labels. Until a network does, constraints have nothing to mend."""


SIZES = {
    "small": Size(seeds=5, samples=(100, 1000), noise=(0, 0.2, 0.4)),
    "paper": Size(5, samples=(100, 1000, 10_000), noise=(0, 0.1, 0.2, 0.3, 0.4)),
}


def digit_labels(digits: Tensor) -> Tensor:
    """[N, 3] in the order of `LABELS`. Zero is divisible by four."""
    return torch.stack([digits % 2 == 1, digits % 4 == 0, digits % 2 == 0], 1)


def run(setup: bench.ExperimentSetup) -> str:
    size = SIZES[setup.size]
    runs = pd.DataFrame(_runs(setup, size))
    runs.round(4).to_csv(setup.out / "runs.csv", index=False)
    method = (
        f"Appendix D's network on 28×28 images, {size.epochs} epochs in batches of {_BATCH_SIZE}, "
        f"{size.seeds} seeds, tested on all test images. Each training label is flipped with the "
        "probability `noise`. Both networks of a seed share the samples, the noise and the first "
        f"weights; the constrained one has c₁ = c₂ = 1. Accuracy is per label, "
        f"in percent; the labels fitted are the plain network's, flipped ones too. {INTERVALS}"
    )
    return "\n\n".join([method, _table(runs), _figure(runs, setup)])


def seconds(setup: bench.ExperimentSetup) -> float:
    size = SIZES[setup.size]
    samples = 2 * size.seeds * len(size.noise) * size.epochs * sum(size.samples)
    return samples * training_seconds(setup, _SHAPE, len(LABELS))


def _runs(setup: bench.ExperimentSetup, size: Size) -> Iterator[dict[str, float]]:
    folder = setup.folder("mnist")
    if folder is None:
        raise bench.BenchError("Give --data the folder of MNIST's four IDX files.")
    (images, digits), (test_images, test_digits) = (read_idx(folder, s) for s in ("train", "t10k"))
    test = bench.Split(test_images[:, None] / 255, digit_labels(test_digits))
    theory = Path(__file__).with_name("divisibility.p")
    knowledge = bench.Knowledge.from_file(theory, LABELS).to(setup.device)
    seeds = range(setup.seed, setup.seed + size.seeds)
    conditions = product(seeds, size.samples, size.noise, (0, 1))
    for seed, samples, noise, c2 in setup.track(conditions, "Training"):
        torch.manual_seed(seed)
        drawn = torch.randperm(len(images))[:samples]
        flipped = torch.rand(len(drawn), len(LABELS)) < noise
        train = bench.Split(images[drawn, None] / 255, digit_labels(digits[drawn]) ^ flipped)
        network = convolutional_network(_SHAPE, len(LABELS)).to(setup.device)
        steps = math.ceil(size.epochs * samples / _BATCH_SIZE)
        train_on_both_terms(
            network, train, knowledge, c1=1, c2=c2, steps=steps, batch_size=_BATCH_SIZE
        )
        fitted, _ = accuracies(outputs(network, train).sigmoid(), train.y)
        accuracy, all_right = accuracies(outputs(network, test).sigmoid(), test.y)
        condition = {"seed": seed, "samples": samples, "noise": noise, "c2": c2}
        yield {**condition, "accuracy": accuracy, "all_right": all_right, "fitted": fitted}


def _table(runs: pd.DataFrame) -> str:
    rows = []
    for (samples, noise), group in runs.groupby(["samples", "noise"]):
        plain, constrained = (group[group.c2 == c2].set_index("seed") for c2 in (0, 1))
        gain = constrained - plain
        rows.append(
            {
                "samples": samples,
                "noise": noise,
                "training labels fitted": f"{plain.fitted.mean():.1f}",
                "plain": with_interval(plain.accuracy),
                "constrained": with_interval(constrained.accuracy),
                "gain": with_interval(gain.accuracy, signed=True),
                "gain in all three right": with_interval(gain.all_right, signed=True),
            }
        )
    return bench.markdown_table(rows)


@bench.figure_style()
def _figure(runs: pd.DataFrame, setup: bench.ExperimentSetup) -> str:
    figure, (panels,) = setup.subplots(1, runs.samples.nunique())
    for axes, (samples, group) in zip(panels, runs.groupby("samples"), strict=True):
        for c2, name in enumerate(("plain", "constrained")):
            draw_line(axes, group[group.c2 == c2], "noise", "accuracy", c2, name)
        axes.set(title=f"{samples:,} training images", xlabel="label noise")
    panels[0].set_ylabel("accuracy per label (%)")
    panels[0].legend()
    return setup.save_figure(figure, "noise")


EXPERIMENT = bench.Experiment(
    name="noisy-labels",
    title="MNIST: odd, even and divisible by four under label noise",
    summary="Govindarajulu and White, Experiment 3: constraints against label noise on MNIST",
    run=run,
    seconds=seconds,
)
