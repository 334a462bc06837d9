"""Whole runs with `certify` on a table. A pipeline's own `predict` is the truth."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from loans import FEATURES, exact_distance, linear, loans
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, RobustScaler, StandardScaler
from sklearn.svm import LinearSVC

import bench

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

FEEBLE = {"budget": "quick", "attack": "square", "params": {"square": {"queries": 1}}}
"""It leaves the evasions to the certifier."""
NEAREST = {"attack": "minimal", "params": {"minimal": {"effort": 0.002}}}
PORTS = ["hull", "leith", "tyne", None]
CARGO = {
    "features": {
        "worth": {"bounds": [0, 2e6], "may": "rise"},
        "duty": {"bounds": [0, 0.02]},
        "year": {"kind": "integer", "bounds": [2000, 2010]},
    }
}


def cargo(count=300):
    random = np.random.default_rng(1)
    worth, duty, year = random.random((3, count))
    rows = pd.DataFrame({"worth": 2e6 * worth, "duty": 0.02 * duty})
    rows["year"], rows["port"] = 2000 + (11 * year).astype(int), random.choice(PORTS, count)
    rows["port"] = rows.port.astype(object).where(rows.port.notna(), np.nan)
    y = 3 * worth - duty + year**2 + 0.4 * (rows.port == "tyne") + random.normal(0, 0.2, count)
    return rows.assign(duty=rows.duty.mask(random.random(count) < 0.25)), (y > 1.4).to_numpy(int)


def pipeline(encoder, final):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    ports = make_pipeline(SimpleImputer(strategy="constant"), encoder)
    steps = (numbers, ["worth", "duty", "year"]), (ports, ["port"])
    return make_pipeline(make_column_transformer(*steps), final)


def holds_on_a_grid(model, rows, y, eps, steps):
    """In L∞. With two steps it has every corner, which is exact for a linear model."""
    shares = np.linspace(0, 1, steps)
    years = range(-int(10 * eps), 1 + int(10 * eps))
    moved = [
        rows.assign(
            worth=(rows.worth + 2e6 * eps * worth).clip(0, 2e6),
            duty=(rows.duty + 0.02 * eps * (2 * duty - 1)).clip(0, 0.02),
            year=(rows.year + year).clip(2000, 2010),
        )
        for worth, duty, year in product(shares, shares, years)
    ]
    return (model.predict(pd.concat(moved)).reshape(-1, len(y)) == y).all(0)


MODELS = {
    "logistic": lambda: pipeline(OneHotEncoder(drop="first"), LogisticRegression()),
    "svm": lambda: pipeline(OrdinalEncoder(), LinearSVC()),
    "mlp": lambda: pipeline(
        OneHotEncoder(), MLPClassifier((8, 8), solver="lbfgs", max_iter=25, random_state=0)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_pipeline_is_certified_where_brute_force_finds_no_evasion(name):
    rows, y = cargo()
    model, rows, y = MODELS[name]().fit(rows, y), rows[:24], y[:24]
    holds = holds_on_a_grid(model, rows, y, 0.15, 6 if name == "mlp" else 2)
    given = {"features": CARGO, "norm": "linf", "eps": 0.15, "certify": True}
    found = bench.evaluate(model, rows, y, **given, **FEEBLE).samples
    assert found.certified_to.notna().tolist() == holds.tolist()
    assert found.evaded_at.notna().tolist() == (~holds).tolist()
    assert (found.evaded_at > 0).any() and rows.duty[holds].isna().any()


def test_in_l0_a_pipeline_is_certified_where_no_one_feature_evades():
    rows, y = cargo()
    model, rows, y = MODELS["logistic"]().fit(rows, y), rows[:40], y[:40]
    moved = [rows.assign(worth=2e6), *(rows.assign(year=year) for year in (2000, 2010))]
    moved += [rows.assign(duty=0 * rows.duty + duty) for duty in (0, 0.02)]
    moved += [rows.assign(port=pd.Series([port or np.nan] * 40, dtype=object)) for port in PORTS]
    holds = np.all([model.predict(one) == y for one in moved], 0)
    given = {"features": CARGO, "norm": "l0", "eps": 1, "certify": True}
    found = bench.evaluate(model, rows, y, **given, **FEEBLE).samples
    assert found.certified_to.notna().tolist() == holds.tolist() and holds.any()


@pytest.mark.parametrize(
    ("values", "entry"),
    [
        (np.linspace(51.4, 51.6, 64), {}),
        (np.linspace(51.4, 51.6, 64, dtype=np.float32), {}),
        (1_000_000 + 16 * np.arange(64), {"kind": "integer"}),
        (1.7e9 + 1e5 * np.linspace(0, 1, 64), {}),
        (np.linspace(0, 1, 64), {"bounds": [-1.23456789e9, 1.1e9], "may": "stay"}),
    ],
    ids=["latitudes", "in float32", "large whole numbers", "times", "outliers"],
)
def test_a_pipeline_meets_its_closed_form_where_float32_has_few_digits_to_spare(values, entry):
    rows = pd.DataFrame({"a": values, "b": np.random.default_rng(0).uniform(0, 0.01, 64)})
    model = make_pipeline(RobustScaler(), LogisticRegression())
    y = model.fit(rows, np.arange(64) / 64 + 100 * rows.b > 1).predict(rows)
    moves = 0.1 * (rows.max() - rows.min()) * ["may" not in entry, 1]
    corners = [(rows + side * moves).clip(rows.min(), rows.max(), axis=1) for side in (-1, 1)]
    holds = np.all([model.predict(corner) == y for corner in corners], 0)
    given = {"features": {"features": {"a": entry}}, "norm": "linf", "eps": 0.1, "certify": True}
    found = bench.evaluate(model, rows, y, **given, **FEEBLE).samples
    assert found.certified_to.notna().tolist() == holds.tolist() and not holds.all()


@pytest.mark.parametrize("odd", [False, True])
def test_an_encoder_of_a_number_is_certified_only_if_it_is_linear_at_every_value(odd):
    """One value in 5,000 has another code, which no random probe meets."""
    codes = np.arange(5000)
    known = np.delete(codes, 4999 if not odd else 4998)
    rows, y = pd.DataFrame({"code": known}), known > 2500
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=4999)
    model = make_pipeline(encoder, StandardScaler(), LogisticRegression()).fit(rows, y)
    features = {"features": {"code": {"kind": "integer", "bounds": [0, 4999]}}}
    given = {"features": features, "norm": "linf", "eps": 0.1, "certify": True}
    found = bench.evaluate(model, rows[:2], y[:2], **given, **FEEBLE).samples
    assert found.certified_to.notna().tolist() == [not odd] * 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_minimal_brackets_the_exact_distance_of_an_onnx_file(tmp_path):
    rows, path = loans(6), tmp_path / "model.onnx"
    torch.onnx.export(linear(), (torch.zeros(1, 9),), path, dynamo=False)
    exact = np.array([exact_distance(row, "l2") for _, row in rows.iterrows()])
    found = bench.evaluate(path, rows, features=FEATURES, certify=True, **NEAREST).samples
    found, exact = found[np.isfinite(exact)], exact[np.isfinite(exact)]
    assert (found.certified_to < exact).all() and (found.certified_to > 0.97 * exact).all()
