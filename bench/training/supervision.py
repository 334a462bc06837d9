"""The labels that training sees: the %L and %P of Melacci et al., Table 1."""

import torch
from torch import Tensor

from ..data.dataset import Dataset
from ..data.labels import UNKNOWN
from ..data.split import Split
from ..errors import BenchError

HOLD_OUT = 0.15


def training_splits(dataset: Dataset) -> tuple[Split, Split]:
    """Training and validation samples. If there are none of the latter, some are held out."""
    if dataset.train is None or len(dataset.train) < 2:
        raise BenchError("Training needs a training split of at least two samples. Add one.")
    if dataset.val is not None and len(dataset.val):
        return dataset.train, dataset.val
    shuffled, held = dataset.train.shuffled(), max(1, int(HOLD_OUT * len(dataset.train)))
    return shuffled[held:], shuffled[:held]


def as_trained_on(dataset: Dataset, seed: int) -> tuple[Split | None, Split | None]:
    """The training and validation samples, with the labels that a model of this seed was shown."""
    if dataset.train is None or (dataset.labelled_percent, dataset.unknown_percent) == (100, 0):
        return dataset.train, dataset.val
    train, val = drawn(*training_splits(dataset), dataset, seed, surrogate=False)
    return train, val


def drawn(
    train: Split, val: Split, dataset: Dataset, seed: int, surrogate: bool
) -> tuple[Split, Split]:
    """One draw of the supervision. All models with one seed share it, and surrogates another."""
    generator = torch.Generator().manual_seed(2 * seed + surrogate)
    if surrogate and dataset.labelled_percent == 100:
        # There are no other samples to label, so another draw is a bootstrap.
        train = train[torch.randint(len(train), (len(train),), generator=generator)]
    labelled = max(1, round(len(train) * dataset.labelled_percent / 100))
    y = partly_known(train.y, dataset.unknown_percent, generator)
    y[torch.randperm(len(train), generator=generator)[labelled:]] = UNKNOWN
    val_y = partly_known(val.y, dataset.unknown_percent, generator)
    return Split(train.source, y, train.index), Split(val.source, val_y, val.index)


def partly_known(y: Tensor, unknown_percent: float, generator: torch.Generator) -> Tensor:
    """`y` [N, labels] with the same share of each row's 1s and of its 0s made unknown."""
    hidden = y.clone()
    for value in (0, 1):
        among = y == value
        order = torch.rand(y.shape, generator=generator).masked_fill(~among, 2)
        rank = order.argsort(1).argsort(1)
        # Rounded at random, or a row with few positives would always lose them all.
        rounding = torch.rand(len(y), 1, generator=generator, dtype=torch.float64)
        count = (among.sum(1, keepdim=True).double() * unknown_percent / 100 + rounding).floor()
        hidden[among & (rank < count)] = UNKNOWN
    return hidden
