"""Matches the lines of `--attributes` to the model's classes."""

from ...data.dataset import Dataset
from ..settings.settings import Settings


def with_attributes(dataset: Dataset, settings: Settings) -> Dataset:
    return dataset
