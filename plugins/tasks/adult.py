"""UCI Adult (Becker and Kohavi, 1996): whether a person in the 1994 census earns over $50,000."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

import bench

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours", "country", "income"),
)
_NUMBERS = ("age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours")


class AdultParams(bench.Params):
    split: int = Field(0, ge=0)
    """The seed that takes validation rows from the training set."""


def load(setup: bench.TaskSetup) -> bench.Dataset:
    if setup.folder is None:
        raise bench.BenchError(
            "The task adult needs UCI's adult.data and adult.test. Give their folder with --data, "
            "or put them in $BENCH_DATA/adult."
        )
    if setup.image_size:
        raise bench.BenchError("Adult is a table. Leave out --image-size.")
    train, test = read_tables(setup.folder)
    val = train.sample(frac=0.1, random_state=setup.params.split)
    features = setup.features or Path(__file__).with_suffix(".toml")
    dataset = bench.dataset_from_frames(
        test, x_val=val, x_train=train.drop(val.index), features=features
    )
    return replace(
        dataset,
        models=("small",),
        params={"small": {"batch_size": 256, "learning_rate": 2e-3, "width": 64}},
        norm="l2",
        eps=(0.02, 0.05, 0.1),
        samples=500,
        keep_order=False,
    )


def read_tables(folder: Path) -> "tuple[DataFrame, DataFrame]":
    """The published training and test sets. An unknown value is the category '?'."""
    return _table(folder / "adult.data"), _table(folder / "adult.test")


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
    return table.assign(income=table.income.str.rstrip(".")).rename_axis(f"{path}, row")


TASK = bench.Task(
    name="adult",
    summary="Incomes in the 1994 US census: a table of 12 features",
    params=AdultParams,
    load=load,
)
