"""Puts a user's splits together, and sees whether their labels could exclude each other."""

from dataclasses import replace

import numpy as np
import torch

from ..errors import BenchError
from .dataset import Dataset
from .judgeable import require_judgeable
from .labels import UNKNOWN, Labels
from .readings import Assumption
from .split import Split


def assembled(
    splits: dict[str, Split], layout: Labels, exclusive: bool | None, by_class: bool
) -> Dataset:
    main = layout.of_main(splits["test"].y)
    assumed: set[Assumption] = {"grey"}
    if exclusive is None:
        assumed.add("exclusive")
        exclusive = len(layout.main) > 1 and bool(((main == 1).sum(1) == 1).all())
    labels = replace(layout, exclusive=exclusive)
    require_judgeable(splits["test"], labels)
    if (main == UNKNOWN).any() and not (splits["test"].y == 0).any():
        if not exclusive:
            raise BenchError(
                "The labels hold no 0, and -1 means unknown. Write 0 where a label does not hold."
            )
        splits = {name: _with_others_off(split, labels) for name, split in splits.items()}
    return Dataset(
        labels=labels,
        test=splits["test"],
        val=splits.get("val"),
        train=splits.get("train"),
        assumed=frozenset(assumed),
        one_class_each=by_class,
    )


def _with_others_off(split: Split, labels: Labels) -> Split:
    """For a matrix of ±1. Left unknown, the classes that one excludes would flatter the F1."""
    y, main = split.y.clone(), labels.of_main(split.y)
    y[:, labels.main] = torch.where((main == 1).any(1, keepdim=True), main.clamp_min(0), main)
    return Split(split.source, y, split.index)


def with_open_classes(dataset: Dataset, classes: np.ndarray) -> Dataset:
    return replace(dataset, numbered=True, lowest_class=int(classes[classes != UNKNOWN].min()))
