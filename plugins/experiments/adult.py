"""The UCI Adult data, with the groups that fairness is measured between."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..tasks.adult import read_tables

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class People:
    features: np.ndarray
    high_income: np.ndarray
    unprivileged: dict[str, np.ndarray]
    """By race, those who are not white; by sex, women."""


def read_adult(folder: Path) -> tuple[People, People]:
    """The published training and test sets. An unknown value is a category of its own."""
    import pandas as pd

    tables = read_tables(folder)
    # fnlwgt is the census's sampling weight, not a fact about the person.
    train, test = (pd.get_dummies(table.drop(columns=["fnlwgt", "income"])) for table in tables)
    encoded = train, test.reindex(columns=train.columns, fill_value=0)
    first, second = map(_people, tables, encoded)
    return first, second


def _people(table: "DataFrame", encoded: "DataFrame") -> People:
    return People(
        encoded.to_numpy(np.float32),
        table.income.str.startswith(">").to_numpy(bool),
        {"race": (table.race != "White").to_numpy(), "sex": (table.sex == "Female").to_numpy()},
    )
