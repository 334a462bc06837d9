"""Builds a `Dataset` from a user's splits, and checks that their labels can be judged."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..errors import BenchError
from .assumptions import Assumption
from .dataset import Dataset
from .images.files import ImageFiles
from .labels import UNKNOWN, Labels
from .split import Split


def dataset_from_splits(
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
    """Reads −1 as "off" in a ±1 matrix of exclusive classes. As "unknown" it would inflate F1."""
    y, main = split.y.clone(), labels.of_main(split.y)
    y[:, labels.main] = torch.where((main == 1).any(1, keepdim=True), main.clamp_min(0), main)
    return Split(split.source, y, split.index)


def with_open_classes(dataset: Dataset, classes: np.ndarray) -> Dataset:
    return replace(dataset, numbered=True, lowest_class=int(classes[classes != UNKNOWN].min()))


def require_judgeable(test: Split, labels: Labels) -> None:
    main = labels.of_main(test.y)
    fault = "has no known main label, so it could never be wrong. Label it or remove it."
    _refuse_samples((main == UNKNOWN).all(1), fault, test)
    if labels.exclusive:
        fault = "does not have exactly one main label. Mend it, or give --multi-label."
        _refuse_samples((main == 1).sum(1) != 1, fault, test)


def _refuse_samples(bad: Tensor, fault: str, test: Split) -> None:
    if bad.any():
        row = int(test.index[bad][0])
        which = test.source.paths[row] if isinstance(test.source, ImageFiles) else f"Row {row} of y"
        raise BenchError(f"{which} {fault}")
