"""The training and validation samples of hardening. Neither has a copy of a test sample."""

import math
from collections import Counter

import torch
from torch import Tensor

from ..cache.data_hash import digest
from ..data.dataset import Dataset
from ..data.labels import UNKNOWN, Labels
from ..data.split import Split
from ..data.tabular.domain import TableDomain
from ..errors import BenchError
from ..runtime.progress import warn, with_progress
from ..training.supervision import HOLD_OUT, as_trained_on

_READ_AT_ONCE = 256
_MOST_HELD_OUT = 1000


def separate_samples(
    given: Dataset, bound: Dataset, tested: bool, seed: int
) -> tuple[Split, Split]:
    """Training samples with the labels that the task shows, and validation samples with all.

    They are from `bound`, the data as the model takes it. `given` has all the test samples, unless
    nothing is `tested`, and shows whether the validation samples are the user's own.
    """
    train, val = as_trained_on(bound, seed)[0], bound.val if given.val else None
    assert train is not None and given.train is not None
    copies = _Copies(each=1 if _rows_recur_by_chance(given, given.train) else math.inf)
    if tested:
        copies.add(given.test)
    if given.val and val:
        val = val[torch.isin(val.index, copies.others_in(given.val, "validation", "test"))]
        copies.add(given.val[torch.isin(given.val.index, val.index)])
        val = val[_has_main_label(val, bound.labels)]
    unseen = copies.others_in(given.train, "training", "test or validation")
    train = train[torch.isin(train.index, unseen)]
    if not val:
        train, val = _held_out(train, bound.labels)
    if len(train) < 2 or not val:
        raise BenchError(
            f"Hardening is left with {len(train)} training and {len(val)} validation samples. "
            "Give more labelled training samples that are not copies of the other splits'."
        )
    return train, val.shuffled()


def _rows_recur_by_chance(dataset: Dataset, train: Split) -> bool:
    """In a table that allows few rows, equal ones are different cases, and not copies."""
    if not isinstance(dataset.domain, TableDomain):
        return False
    possible = math.prod(len(column.unique()) for column in train.inputs().T)
    return possible < len(train) * len(dataset.test)


def _has_main_label(split: Split, labels: Labels) -> Tensor:
    main = labels.of_main(split.y)
    return (main == 1).any(1) if labels.exclusive else (main != UNKNOWN).any(1)


def _held_out(train: Split, labels: Labels) -> tuple[Split, Split]:
    train = train.shuffled()
    labelled = _has_main_label(train, labels)
    count = min(_MOST_HELD_OUT, math.ceil(HOLD_OUT * int(labelled.sum())))
    held = labelled & (labelled.cumsum(0) <= count)
    return train[~held], train[held]


class _Copies:
    """The hashes of inputs that must not be trained on. `each` accounts for so many copies."""

    def __init__(self, each: float) -> None:
        self._each = each
        self._added: Counter[str] = Counter()

    def add(self, split: Split) -> None:
        self._added.update(_hashes(split))

    def others_in(self, split: Split, name: str, added: str) -> Tensor:
        """The `index` of its samples that are no copies."""
        found: Counter[str] = Counter()
        kept = []
        for key in _hashes(split):
            found[key] += 1
            kept.append(key not in self._added or found[key] > self._each * self._added[key])
        if not all(kept):
            warn(
                f"{kept.count(False):,} of the {len(split):,} {name} samples are also {added} "
                "samples. Hardening leaves them out."
            )
        return split.index[torch.tensor(kept, dtype=torch.bool)]


def _hashes(split: Split) -> list[str]:
    batches = with_progress(list(split.batches(_READ_AT_ONCE)), "Reading samples")
    return [digest(x.numpy().tobytes()) for batch in batches for x in batch.inputs()]
