"""Matches the lines of `--attributes` to the model's classes."""

from dataclasses import replace

from ...data.attribute_file import read_attributes
from ...data.dataset import Dataset
from ..settings.settings import Settings


def with_attributes(dataset: Dataset, settings: Settings) -> Dataset:
    if settings.attributes is None:
        return dataset
    attributes, notes = read_attributes(settings.attributes, dataset.labels)
    return replace(dataset, attributes=attributes, notes=(*dataset.notes, *notes))
