"""Checks, without bench, that a run's evasions on Adult are possible rows at the stated distance.

python check.py RUN/evasions.csv adult.test NORM, where NORM is 0, 1, 2 or inf.
"""

import sys

import numpy as np
import pandas as pd

FIXED = {"age": 0, "marital_status": 5, "relationship": 7, "race": 8, "sex": 9, "country": 13}
CATEGORIES = {"workclass": 1, "occupation": 6}
NUMBERS = {
    "education_num": (4, 1, 16),
    "capital_gain": (10, 0, 99999),
    "capital_loss": (11, 0, 4356),
    "hours": (12, 1, 99),
}


def possible(evasions, test, norm):
    rows = pd.read_csv(evasions)
    everyone = pd.read_csv(test, header=None, skiprows=1, skipinitialspace=True)
    people = everyone.loc[rows["index"]].reset_index()
    checks = [rows[name] == people[at] for name, at in FIXED.items()]
    checks += [rows[name].isin(everyone[at]) for name, at in CATEGORIES.items()]
    checks += [rows[name].isin(range(low, high + 1)) for name, (_, low, high) in NUMBERS.items()]
    shares = [1.0 * (rows[name] != people[at]) for name, at in CATEGORIES.items()]
    shares += [
        (rows[name] - people[at]) / (high - low) for name, (at, low, high) in NUMBERS.items()
    ]
    checks += [
        rows.education_num >= people[4],
        rows.capital_gain * rows.capital_loss == 0,
        (rows.occupation == "?") == rows.workclass.isin(["?", "Never-worked"]),
        (rows.occupation != "Armed-Forces") | (rows.workclass == "Federal-gov"),
        np.isclose(np.linalg.norm(shares, norm, axis=0), rows.evaded_at, rtol=1e-4),
    ]
    return np.all(checks, axis=0)


if __name__ == "__main__":
    fine = possible(sys.argv[1], sys.argv[2], float(sys.argv[3]))
    print(f"{fine.sum()} of {len(fine)} evasions are possible rows at the stated distance.")
    sys.exit(not fine.all())
