"""Reads the UCI Adult data (Becker and Kohavi, 1996) as it is published."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import bench

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours", "country", "income"),
)
_NUMBERS = ("age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours")


@dataclass(frozen=True)
class People:
    features: np.ndarray
    high_income: np.ndarray
    unprivileged: dict[str, np.ndarray]
    """By race, those who are not white; by sex, women."""


def read_adult(folder: Path) -> tuple[People, People]:
    """The published training and test sets. An unknown value is a category of its own."""
    import pandas as pd

    tables = [_table(folder / name) for name in ("adult.data", "adult.test")]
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


def _table(path: Path) -> "DataFrame":
    import pandas as pd

    advice = "Give --data the folder of UCI's adult.data and adult.test, as published."
    try:
        types = dict.fromkeys(_COLUMNS, str) | dict.fromkeys(_NUMBERS, int)
        table = pd.read_csv(path, names=_COLUMNS, dtype=types, skipinitialspace=True, comment="|")
    except (OSError, ValueError) as error:
        raise bench.BenchError(f"Cannot read {path} ({str(error).strip()}). {advice}") from error
    fine = (
        table.income.isin(["<=50K", ">50K", "<=50K.", ">50K."])
        & table.sex.isin(["Female", "Male"])
        & table.race.isin(["White", "Black", "Asian-Pac-Islander", "Amer-Indian-Eskimo", "Other"])
    )
    if table.empty or not fine.all():
        where = "is empty" if table.empty else f"has an odd row {fine.argmin() + 1}"
        raise bench.BenchError(f"{path} {where}: check its race, sex and income. {advice}")
    return table
