"""What the built-in tasks share: their parameters, their splits and their label vectors."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

import bench

PAPER_SIZE = 224
_PAPER_RATE = 1e-5
_PAPER_BATCH = 64


class SplitSeed(bench.Params):
    split: int = Field(0, ge=0)
    """The seed that divides the samples into training, validation and test data."""


class Protocol(SplitSeed):
    labelled_percent: float = Field(30, gt=0, le=100)
    """%L: the training samples that have labels."""
    unknown_percent: float = Field(0, ge=0, lt=100)
    """%P: how many of a labelled sample's labels are unknown."""


class PaperProtocol(Protocol):
    schedule: Literal["short", "paper"] = "short"
    """`paper` trains the TL and FT models for the paper's epochs, at its learning rates."""


def supervision_note(params: Protocol) -> str:
    return (
        f"Built-in models learn from the labels of {params.labelled_percent:g}% of the training "
        f"samples, {params.unknown_percent:g}% of them unknown (split {params.split})."
    )


def split_three_ways(
    samples: bench.Split, seed: int, *, val: int, test: int
) -> tuple[bench.Split, bench.Split, bench.Split]:
    """Disjoint training, validation and test samples. Training gets what the others leave."""
    if min(val, test, len(samples) - val - test) < 1:
        raise bench.BenchError(
            f"{len(samples)} samples are too few to train, validate and test on. Add more."
        )
    shuffled = samples.shuffled(seed)
    return shuffled[test + val :], shuffled[test : test + val], shuffled[:test]


def label_matrix(true_labels: Iterable[Iterable[str]], names: Sequence[str]) -> Tensor:
    """[N, labels] of 1 and 0, from the names that hold for each sample."""
    rows = [[name in true for name in names] for true in map(set, true_labels)]
    return torch.tensor(rows, dtype=torch.int8).reshape(-1, len(names))


def paper_dataset(
    name: str,
    params: PaperProtocol,
    labels: bench.Labels,
    splits: tuple[bench.Split, bench.Split, bench.Split],
    *,
    lambdas: tuple[float, float],
    epochs: tuple[int, int],
    tuning_rate: float = _PAPER_RATE,
    eps: float,
    notes: tuple[str, ...],
    upsample_to: int | None = None,
) -> bench.Dataset:
    """A task of Melacci et al., with `name`.rules.

    `lambdas` are Table 2's for +C and +CC, and `epochs` are Section 4.1's for TL and FT.
    """
    train, val, test = splits
    models: dict[str, dict[str, float]] = {
        name: {} for name in ("tl", "tl+c", "tl+cc", "ft", "ft+c")
    }
    for model, weight in (("tl+c", lambdas[0]), ("tl+cc", lambdas[1]), ("ft+c", lambdas[0])):
        models[model]["constraint_weight"] = weight
    if params.schedule == "paper":
        steps, tuning_steps = (count * math.ceil(len(train) / _PAPER_BATCH) for count in epochs)
        for model, own in models.items():
            own |= {"steps": steps, "learning_rate": _PAPER_RATE, "batch_size": _PAPER_BATCH}
            if model.startswith("ft"):
                own |= {"tuning_steps": tuning_steps, "tuning_rate": tuning_rate}
    return bench.Dataset(
        labels=labels,
        train=train,
        val=val,
        test=test,
        knowledge=bench.Knowledge.from_file(Path(__file__).with_name(f"{name}.rules"), labels),
        labelled_percent=params.labelled_percent,
        unknown_percent=params.unknown_percent,
        upsample_to=upsample_to,
        models=tuple(models),
        params=models,
        norm="l2",
        eps=(eps,),
        samples=min(1000, len(test)),
        notes=(*notes, supervision_note(params)),
    )
