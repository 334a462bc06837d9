"""The default task: scikit-learn's 8×8 digits (Alpaydin and Kaynak, UCI), with attributes."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import torch
from pydantic import Field

import bench

from .protocol import Protocol, label_matrix, split_three_ways, supervision_note

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
ATTRIBUTES = {
    "even": (0, 2, 4, 6, 8),
    "odd": (1, 3, 5, 7, 9),
    "prime": (2, 3, 5, 7),
    "square": (0, 1, 4, 9),
    "multiple_of_three": (0, 3, 6, 9),
    "large": (5, 6, 7, 8, 9),
    "loop": (0, 6, 8, 9),
    "straight": (1, 4, 7),
}


class DigitsProtocol(Protocol):
    labelled_percent: float = Field(50, gt=0, le=100)
    """%L: the training samples that have labels."""


def load(setup: bench.TaskSetup) -> bench.Dataset:
    if setup.image_size not in (None, 8):
        raise bench.BenchError("The digits are 8×8 pixels. Leave out --image-size.")
    # Importing scikit-learn for its reader would take longer than training a network on them.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = torch.from_numpy(np.loadtxt(str(file), delimiter=","))
    names = (*DIGITS, *ATTRIBUTES)
    vectors = label_matrix(
        (
            [name, *(attribute for attribute, holders in ATTRIBUTES.items() if digit in holders)]
            for digit, name in enumerate(DIGITS)
        ),
        names,
    )
    x = (table[:, :-1] / 16).float().view(-1, 1, 8, 8)
    samples = bench.Split(x, vectors[table[:, -1].long()])
    train, val, test = split_three_ways(samples, setup.params.split, val=300, test=500)
    return bench.Dataset(
        labels=bench.Labels(names, tuple(range(len(DIGITS))), exclusive=True),
        train=train,
        val=val,
        test=test,
        knowledge=bench.Knowledge.from_file(Path(__file__).with_suffix(".rules"), names),
        labelled_percent=setup.params.labelled_percent,
        unknown_percent=setup.params.unknown_percent,
        models=("small", "small+c", "small+cc"),
        norm="l2",
        eps=(0.5,),
        samples=200,
        notes=("ε applies to 8×8 images in [0, 1].", supervision_note(setup.params)),
    )


TASK = bench.Task(
    name="digits",
    summary="8×8 digits with attributes such as even, prime and loop; no download",
    params=DigitsProtocol,
    load=load,
    default=True,
)
