"""Matches the lines of `--attributes` to the model's classes."""

from dataclasses import replace

from ...data.attribute_file import read_attributes
from ...data.dataset import Dataset
from ...data.labels import Labels
from ...knowledge.label_lookup import folded
from ..settings.settings import Settings


def with_attributes(dataset: Dataset, settings: Settings, as_read: Labels) -> Dataset:
    """`as_read` are the data's own labels, before they were put in the model's order."""
    if settings.attributes is None:
        return dataset
    pairs = zip(as_read.names, dataset.labels.names, strict=False)
    reordered = any(folded(own) != folded(now) for own, now in pairs if not own.isdecimal())
    attributes, notes = read_attributes(settings.attributes, dataset.labels, reordered)
    return replace(dataset, attributes=attributes, notes=(*dataset.notes, *notes))
