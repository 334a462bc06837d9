"""Samples from a torch `Dataset` or `DataLoader`, which need not fit in memory."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from ..cache.data_hash import digest
from ..errors import BenchError, explained
from .arrays import ArrayInputs, as_array
from .domain import Domain
from .unsupported import (
    SEVERAL_INPUTS,
    may_be_token_ids,
    refuse_annotations,
    refuse_by_names,
    refuse_strings,
    unbounded_whole_numbers,
)

_BATCH = 64
_INPUT_KEYS = ("x", "image", "images", "img", "input", "inputs", "pixel_values")
_LABEL_KEYS = ("y", "label", "labels", "target", "targets")
_RANDOM_STEP = re.compile(r"\b(Rand[A-Z]\w+|Random\w+|ColorJitter|\w+Augment\w*)\(")

Batch = tuple[np.ndarray, np.ndarray | None]


def is_stream(given: Any) -> bool:
    return isinstance(given, data.Dataset | data.DataLoader)


class StreamedInputs(ArrayInputs):
    """One pass takes the labels, the range and the hash. Later reads must give the same inputs."""

    def __init__(self, given: Any, name: str, domain: Domain) -> None:
        loader = given if isinstance(given, data.DataLoader) else data.DataLoader(given, _BATCH)
        self._loader, self._name, self._domain = loader, name, domain
        self._order = self._indices()
        self._checksums: list[int] = []
        self.unread_keys: list[str] = []
        labels: list[np.ndarray] = []
        # What has no indices can only be read again from a copy.
        with TemporaryFile() as copy:

            def chunks() -> Iterator[np.ndarray]:
                for x, y in self._batches(self._order, loader.num_workers):
                    self._checksums += map(zlib.crc32, x)
                    labels.extend([] if y is None else [y])
                    copy.write(b"" if self._order is not None else x.tobytes())
                    yield x

            self._scan(chunks(), name)
            if self._order is None:
                copy.flush()
                self.array = np.memmap(copy, np.float32, "r", shape=(len(self), *self.shape))
        self._digest = digest(self.shape, self._checksums)  # whatever the batch size
        self.labels = np.concatenate(labels) if labels else None
        again = None if self._order is None else self._order[:_BATCH]
        # One that can be read only once gives nothing here, and its copy is all there is.
        for x, _ in islice(self._batches(again, loader.num_workers), 1):
            self._require_same(x, range(len(x)))

    def __len__(self) -> int:
        return len(self._checksums)

    @property
    def folders(self) -> np.ndarray | None:
        """For torchvision's `ImageFolder`: the name of each sample's class folder."""
        dataset = self._whole_dataset
        if not hasattr(dataset, "imgs") or getattr(dataset, "target_transform", True):
            return None
        names = np.array(getattr(dataset, "wnids", dataset.classes))[self.labels]
        return names.astype(np.int64) if np.char.isdecimal(names).all() else names

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class index, if the data set lists them as torchvision's do."""
        dataset = self._whole_dataset
        names = getattr(dataset, "wnids", getattr(dataset, "classes", None))
        if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None):
            return None
        return list(names) if all(isinstance(name, str) for name in names) else None

    @property
    def _whole_dataset(self) -> Any:
        dataset = self._loader.dataset
        while isinstance(dataset, data.Subset):
            dataset = dataset.dataset
        return dataset

    def read(self, rows: Tensor) -> Tensor:
        if self._order is None or len(rows) == 0:
            return super().read(rows) if len(rows) else torch.empty(0, *self.shape)
        x = np.concatenate([x for x, _ in self._batches(self._order[rows.cpu().numpy()])])
        self._require_same(x, rows.tolist())
        return self._domain.clip(torch.from_numpy(x))

    def _indices(self) -> np.ndarray | None:
        """The loader's samples in the order of its data set, whether or not it shuffles them."""
        loader = self._loader
        if isinstance(loader.dataset, data.IterableDataset) or loader.batch_sampler is None:
            return None
        sampler = loader.sampler if loader.batch_size else loader.batch_sampler
        first, second = (sorted(sampler if loader.batch_size else chain(*sampler)) for _ in "12")
        if first != second:
            raise BenchError(
                f"The {type(sampler).__name__} of {self._name} draws other samples each time. "
                "Give its data set, or a torch.utils.data.Subset of that."
            )
        return np.array(first)

    def _batches(self, indices: np.ndarray | None, workers: int = 0) -> Iterator[Batch]:
        loader = self._loader
        if indices is not None:
            loader = data.DataLoader(
                loader.dataset,
                loader.batch_size or _BATCH,
                sampler=indices.tolist(),
                num_workers=workers,
                collate_fn=loader.collate_fn,
                worker_init_fn=loader.worker_init_fn,
                generator=torch.Generator(),
            )
        with explained(
            f"{self._name} cannot be read",
            "Each item must be a tensor of one shape and its label: for images, end the transform "
            "with ToTensor().",
        ):
            yield from map(self._parted, loader)

    def _parted(self, batch: Any) -> Batch:
        if isinstance(batch, Mapping):
            xs, ys = ([batch[k] for k in keys if k in batch] for keys in (_INPUT_KEYS, _LABEL_KEYS))
            if len(xs) != 1 or len(ys) > 1:
                refuse_by_names(batch, f"The items of {self._name} have the keys")
                raise BenchError(
                    f"The items of {self._name} have the keys {', '.join(map(str, batch))}. "
                    "Name the input 'x' and the label 'y', or return them as a pair. "
                    f"{SEVERAL_INPUTS}"
                )
            self.unread_keys = [str(key) for key in batch if key not in _INPUT_KEYS + _LABEL_KEYS]
            batch = [*xs, *ys]
        if isinstance(batch, tuple | list) and batch and isinstance(batch[0], str):
            refuse_strings(np.array(batch[:1]), self._name)
        if isinstance(batch, tuple | list) and len(batch) > 2:
            raise BenchError(
                f"The items of {self._name} have {len(batch)} parts, so it is not clear which is "
                "the label. Return pairs of an input and its label, or dicts with 'x' and 'y'. "
                f"{SEVERAL_INPUTS}"
            )
        x, y, *_ = (*batch, None) if isinstance(batch, Sequence) else (batch, None)
        refuse_annotations(y, self._name)
        x = self._one_array(x)
        # A list of labels for each item is collated into a tensor for each label.
        y = torch.stack(y, 1) if isinstance(y, list) and isinstance(y[0], Tensor) else y
        inputs = np.ascontiguousarray(x, np.float32)
        return inputs, None if y is None else np.array(as_array(y, self._name))

    def _one_array(self, x: Any) -> np.ndarray:
        """A batch of inputs in its own type, which shows more than float32 of what they are."""
        name = self._name
        if isinstance(x, Mapping):
            refuse_by_names(x, f"The inputs in {name} have the keys")
        if isinstance(x, tuple | list):
            refuse_strings(np.array([one for one in x if isinstance(one, str)]), name)
        if isinstance(x, Mapping | tuple | list):
            raise BenchError(
                f"An input in {name} is a {type(x).__name__} of {len(x)} parts, not one tensor. "
                f"{SEVERAL_INPUTS}"
            )
        if not isinstance(x, Tensor | np.ndarray):
            raise TypeError(f"an input is a {type(x).__name__}")
        array = as_array(x, name)
        refuse_strings(array, name)
        if self._domain.is_unit and may_be_token_ids(array):
            raise unbounded_whole_numbers(name, array.max())
        return array

    def _require_same(self, x: np.ndarray, rows: Sequence[int]) -> None:
        if list(map(zlib.crc32, x)) != [self._checksums[row] for row in rows]:
            dataset = getattr(self._loader.dataset, "dataset", self._loader.dataset)
            steps = _RANDOM_STEP.findall(repr(getattr(dataset, "transform", None)))
            cause = " and ".join(dict.fromkeys(steps)) or "its random augmentation or shuffling"
            raise BenchError(
                f"{self._name} gives other inputs each time it is read, so a result could not be "
                f"repeated. Take out {cause}."
            )
