"""Govindarajulu and White, Experiment 3: odd, even and divisible by four under label noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

import bench

from ..models.cnn import convolutional_network
from ..tasks.idx import read_idx
from .intervals import INTERVALS, cell, draw_line
from .objective import accuracies, outputs, train_on_both_terms
from .output import markdown, new_figure, save_figure
from .progress import in_turn

if TYPE_CHECKING:
    from pandas import DataFrame

LABELS = ("odd", "divisible_4", "even")
_BATCH_SIZE = 32


@dataclass(frozen=True)
class Size:
    seeds: int
    samples: tuple[int, ...]
    noise: tuple[float, ...]
    steps: int


SIZES = {
    "small": Size(seeds=5, samples=(100, 1000), noise=(0, 0.2, 0.4), steps=200),
    "paper": Size(5, samples=(100, 1000, 10_000), noise=(0, 0.1, 0.2, 0.3, 0.4), steps=3000),
}


def digit_labels(digits: Tensor) -> Tensor:
    """[N, 3] in the order of `LABELS`. Zero is divisible by four."""
    return torch.stack([digits % 2 == 1, digits % 4 == 0, digits % 2 == 0], 1)


def run(setup: bench.ExperimentSetup) -> str:
    import pandas as pd

    size = SIZES[setup.size]
    runs = pd.DataFrame(_runs(setup, size))
    runs.round(4).to_csv(setup.out / "runs.csv", index=False)
    method = (
        f"Appendix D's network on 28×28 images, {size.steps} batches of {_BATCH_SIZE}, "
        f"{size.seeds} seeds, tested on all test images. Each training label is flipped with the "
        "probability `noise`. Both networks of a seed share the samples, the noise and the first "
        f"weights; the constrained one has c₁ = c₂ = 1. Accuracy is per label, "
        f"in percent. {INTERVALS}"
    )
    return "\n\n".join([method, _table(runs), _figure(runs, setup.out / "noise")])


def _runs(setup: bench.ExperimentSetup, size: Size) -> Iterator[dict[str, float]]:
    folder = setup.folder("mnist")
    if folder is None:
        raise bench.BenchError("Give --data the folder of MNIST's four IDX files.")
    (images, digits), (test_images, test_digits) = (read_idx(folder, s) for s in ("train", "t10k"))
    test = bench.Split(test_images[:, None] / 255, digit_labels(test_digits))
    theory = Path(__file__).with_name("divisibility.p")
    knowledge = bench.Knowledge.from_file(theory, LABELS).to(setup.device)
    seeds = range(setup.seed, setup.seed + size.seeds)
    for seed, samples, noise, c2 in in_turn(product(seeds, size.samples, size.noise, (0, 1))):
        torch.manual_seed(seed)
        rows = torch.randperm(len(images))[:samples]
        flipped = torch.rand(len(rows), len(LABELS)) < noise
        train = bench.Split(images[rows, None] / 255, digit_labels(digits[rows]) ^ flipped)
        network = convolutional_network((1, 28, 28), len(LABELS)).to(setup.device)
        train_on_both_terms(
            network, train, knowledge, c1=1, c2=c2, steps=size.steps, batch_size=_BATCH_SIZE
        )
        accuracy, all_right = accuracies(outputs(network, test).sigmoid(), test.y)
        condition = {"seed": seed, "samples": samples, "noise": noise, "c2": c2}
        yield {**condition, "accuracy": accuracy, "all_right": all_right}


def _table(runs: "DataFrame") -> str:
    import pandas as pd

    rows = []
    for (samples, noise), group in runs.groupby(["samples", "noise"]):
        plain, constrained = (group[group.c2 == c2].set_index("seed") for c2 in (0, 1))
        gain = constrained - plain
        rows.append(
            {
                "samples": samples,
                "noise": noise,
                "plain": cell(plain.accuracy),
                "constrained": cell(constrained.accuracy),
                "gain": cell(gain.accuracy, signed=True),
                "gain in all three right": cell(gain.all_right, signed=True),
            }
        )
    return markdown(pd.DataFrame(rows))


@bench.figure_style()
def _figure(runs: "DataFrame", path: Path) -> str:
    figure, (panels,) = new_figure(1, runs.samples.nunique())
    for axes, (samples, group) in zip(panels, runs.groupby("samples"), strict=True):
        for c2, name in enumerate(("plain", "constrained")):
            draw_line(axes, group[group.c2 == c2], "noise", "accuracy", c2, name)
        axes.set(title=f"{samples:,} training images", xlabel="label noise")
    panels[0].set_ylabel("accuracy per label (%)")
    panels[0].legend()
    return save_figure(figure, path)


EXPERIMENT = bench.Experiment(
    name="noisy-labels",
    title="MNIST: odd, even and divisible by four under label noise",
    summary="Govindarajulu and White, Experiment 3: constraints against label noise on MNIST",
    run=run,
)
