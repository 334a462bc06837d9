"""Settles what a user's data leaves open by asking the model: its channels and its classes."""

import re
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor
from torch.nn.functional import pad

from ..errors import BenchError, suggest
from .dataset import Dataset
from .images import ImageFiles
from .labels import UNKNOWN, Labels
from .split import Split

_ABOUT_OUTPUTS = re.compile("outputs are taken to be|labels do not exclude")

OutputCount = Callable[[Tensor], int]
"""How many scores the model gives each of the inputs [B, ...]. A `BenchError` if it fails."""


def fitted_to_model(dataset: Dataset, count: OutputCount) -> Dataset:
    """`dataset` itself where nothing is open."""
    source = dataset.test.source
    if isinstance(source, ImageFiles) and source.grey:
        dataset = _in_channels_that_work(dataset, source, count)
    if dataset.numbered and dataset.knowledge is None:
        dataset = _with_classes(dataset, count(dataset.test[:2].inputs()))
    return dataset


def in_classes_of(dataset: Dataset, known: dict[str, tuple[str, ...]]) -> Dataset:
    """`known` has each model's own classes, if any. They give the labels and their order."""
    if len(different := {classes: name for name, classes in known.items() if classes}) > 1:
        raise BenchError(f"{' and '.join(different.values())} have other classes. Run each alone.")
    classes, names = next(iter(different), ()), dataset.labels.names
    if classes in ((), names):
        return dataset
    splits = [split for split in (dataset.test, dataset.val, dataset.train) if split]
    seen = [name for at, name in enumerate(names) if any((s.y[:, at] == 1).any() for s in splits)]
    strange = [name for name in seen if name not in classes]
    if strange and not dataset.numbered and classes == tuple(map(str, range(len(names)))):
        return dataset  # the model numbers what the data names
    if strange:
        raise BenchError(
            f"The data has the class '{strange[0]}', which {different[classes]} was not fitted on. "
            f"Write the labels as it has them. {suggest(strange[0], classes)}"
        )
    if dataset.knowledge is not None or ((dataset.test.y == 1).sum(1) != 1).any():
        raise BenchError(
            f"{different[classes]} gives one of the classes {', '.join(classes[:5])}…, in that "
            "order. Give the data and the rules those labels, and each sample one of them."
        )
    # A class that the data lacks gets the spare last column.
    columns = [names.index(name) if name in names else len(names) for name in classes]
    dataset = _with_splits(dataset, lambda split: _widened(split, len(names) + 1))
    dataset = _with_splits(
        dataset, lambda split: Split(split.source, split.y[:, columns], split.index)
    )
    notes = tuple(note for note in dataset.notes if not _ABOUT_OUTPUTS.search(note))
    labels = Labels(classes, tuple(range(len(classes))), exclusive=True)
    return replace(dataset, labels=labels, numbered=False, notes=notes)


def _in_channels_that_work(dataset: Dataset, grey: ImageFiles, count: OutputCount) -> Dataset:
    try:
        count(dataset.test[:2].inputs())
        return dataset
    except BenchError as on_grey:
        colour = grey.in_colour()
        try:
            count(colour.read(dataset.test.index[:2]))
        except BenchError as on_colour:
            raise BenchError(f"{on_grey} Read as RGB, the images fail too: {on_colour}") from None
    notes = [note.replace(" grey images in ", " RGB images in ") for note in dataset.notes]
    notes.append("The model fails on one channel, so the grey files are read as RGB.")
    dataset = _with_splits(dataset, lambda split: Split(colour, split.y, split.index))
    return replace(dataset, notes=tuple(notes))


def _with_classes(dataset: Dataset, outputs: int) -> Dataset:
    """One class for each output. A lone logit stands for two."""
    classes, names = max(2, outputs), dataset.labels.names
    if classes == len(names):
        return dataset
    if classes > len(names):
        names = tuple(map(str, range(classes)))
        dataset = _with_splits(dataset, lambda split: _widened(split, classes))
    elif dataset.lowest_class == 1 and classes == len(names) - 1:
        names = names[1:]
        note = f"The classes run from 1 to {classes}, so class 1 is taken to be the model's first."
        dataset = _with_splits(dataset, lambda s: Split(s.source, s.y[:, 1:].clone(), s.index))
        dataset = replace(dataset, notes=(*dataset.notes, note))
    else:
        raise BenchError(
            f"The model has {outputs} outputs, but the data has {len(names)} labels, since its "
            f"highest class is {names[-1]}. Use the model that belongs to this data, or number "
            "the classes from 0 in the order of its outputs."
        )
    return replace(dataset, labels=Labels(names, tuple(range(classes)), dataset.labels.exclusive))


def _widened(split: Split, classes: int) -> Split:
    y = pad(split.y, (0, classes - split.y.shape[1]))
    y[(split.y == UNKNOWN).all(1)] = UNKNOWN
    return Split(split.source, y, split.index)


def _with_splits(dataset: Dataset, changed: Callable[[Split], Split]) -> Dataset:
    return replace(
        dataset,
        test=changed(dataset.test),
        val=dataset.val and changed(dataset.val),
        train=dataset.train and changed(dataset.train),
    )
