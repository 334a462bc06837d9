"""The same images with three channels, or with their channels last."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from ...cache.data_hash import digest
from ..dataset import Dataset
from ..model_classes import with_splits
from ..split import Source, Split
from .files import ImageFiles


@dataclass(frozen=True)
class _Repeated:
    """Grey inputs as colour ones. `axis` counts the batch axis too."""

    grey: Source
    axis: int

    def __len__(self) -> int:
        return len(self.grey)

    def read(self, rows: Tensor) -> Tensor:
        return self.grey.read(rows).repeat_interleave(3, self.axis)

    def digest(self) -> str:
        return digest(self.grey.digest(), "RGB")


def in_colour(dataset: Dataset, axis: int) -> Dataset:
    def coloured(source: Source) -> Source:
        return source.in_colour() if isinstance(source, ImageFiles) else _Repeated(source, axis)

    notes = tuple(note.replace(" grey images in ", " RGB images in ") for note in dataset.notes)
    return replace(_with_sources(dataset, coloured), notes=notes)


def with_channels_last(dataset: Dataset) -> Dataset:
    """For image files, which are otherwise read with their channels first."""
    return _with_sources(
        dataset, lambda source: source.channels_last() if isinstance(source, ImageFiles) else source
    )


def _with_sources(dataset: Dataset, changed: Callable[[Source], Source]) -> Dataset:
    return with_splits(dataset, lambda split: Split(changed(split.source), split.y, split.index))
