"""Aligns the classes of a user's data with those of the model."""

from collections.abc import Callable
from dataclasses import replace

from torch.nn.functional import pad

from ..errors import BenchError, suggest
from .dataset import Dataset
from .labels import UNKNOWN, Labels
from .split import Split


def in_classes_of(dataset: Dataset, known: dict[str, tuple[str, ...]]) -> Dataset:
    """`known` has each model's own classes, if any. They give the labels and their order."""
    if len(different := {classes: name for name, classes in known.items() if classes}) > 1:
        raise BenchError(f"{' and '.join(different.values())} have other classes. Run each alone.")
    classes, names = next(iter(different), ()), dataset.labels.names
    if not classes:
        return dataset
    if classes == names:
        return replace(dataset, assumed=dataset.assumed - {"classes"})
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
    dataset = with_splits(dataset, lambda split: _widened(split, len(names) + 1))
    dataset = with_splits(
        dataset, lambda split: Split(split.source, split.y[:, columns], split.index)
    )
    # Data of a single class could not show that classes exclude each other.
    exclusive = dataset.labels.exclusive or "exclusive" in dataset.assumed
    labels = Labels(classes, tuple(range(len(classes))), exclusive)
    return replace(dataset, labels=labels, numbered=False, assumed=dataset.assumed - {"classes"})


def with_output_count(dataset: Dataset, outputs: int) -> Dataset:
    """Numbered classes become one for each output. A lone logit stands for two."""
    if not dataset.numbered or dataset.knowledge is not None:
        return dataset
    classes, names = max(2, outputs), dataset.labels.names
    if classes == len(names):
        return dataset
    if classes > len(names):
        names = tuple(map(str, range(classes)))
        dataset = with_splits(dataset, lambda split: _widened(split, classes))
    elif dataset.lowest_class == 1 and classes == len(names) - 1:
        names = names[1:]
        note = f"The classes run from 1 to {classes}, so class 1 is taken to be the model's first."
        dataset = with_splits(dataset, lambda s: Split(s.source, s.y[:, 1:].clone(), s.index))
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


def with_splits(dataset: Dataset, changed: Callable[[Split], Split]) -> Dataset:
    return replace(
        dataset,
        test=changed(dataset.test),
        val=dataset.val and changed(dataset.val),
        train=dataset.train and changed(dataset.train),
    )
