"""The UCI Adult data, with the groups that fairness is measured between."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ...tasks.adult import read_tables

_TRAINING_SHARE = 0.7


@dataclass(frozen=True)
class People:
    features: np.ndarray
    high_income: np.ndarray
    unprivileged: dict[str, np.ndarray]
    """By race, those who are not white; by sex, women."""

    def among(self, indices: np.ndarray) -> "People":
        groups = {attribute: group[indices] for attribute, group in self.unprivileged.items()}
        return People(self.features[indices], self.high_income[indices], groups)


def read_adult(folder: Path) -> People:
    """Both published files as AIF360 prepares them: without the people who have unknown values."""
    table = pd.concat(read_tables(folder))
    table = table[(table != "?").all(axis=1)]
    groups = {"race": (table.race != "White").to_numpy(), "sex": (table.sex == "Female").to_numpy()}
    # fnlwgt is the census's sampling weight, not a fact about the person.
    features = pd.get_dummies(table.drop(columns=["fnlwgt", "income"]).assign(**groups))
    high_income = table.income.str.startswith(">").to_numpy(bool)
    return People(features.to_numpy(np.float32), high_income, groups)


def train_test_split(people: People, seed: int) -> tuple[People, People]:
    """Those to train on, and those to test on."""
    order = np.random.default_rng(seed).permutation(len(people.features))
    cut = int(_TRAINING_SHARE * len(order))
    return people.among(order[:cut]), people.among(order[cut:])
