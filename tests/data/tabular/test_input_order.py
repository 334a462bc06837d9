"""The order of a module's inputs and outputs on a table, against pandas and scikit-learn."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from loans import linear
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import bench

SIZES = ["small", "medium", "large"]
_RANDOM = np.random.default_rng(2)
ROWS = pd.DataFrame(
    {
        "width": _RANDOM.random(80),
        "size": _RANDOM.choice(SIZES, 80),
        "depth": _RANDOM.random(80),
        "wood": _RANDOM.choice(["oak", "ash"], 80),
    }
)
LISTED = {"features": {"size": {"categories": SIZES}}}
ORDERED = ROWS.astype({"size": pd.CategoricalDtype(SIZES)})
_ENCODER = make_column_transformer((OneHotEncoder(), ["size", "wood"]), remainder="passthrough")
LAYOUTS = {
    'one_hot = "last"': ({"one_hot": "last"}, pd.get_dummies(ROWS)),
    'one_hot = "first"': ({"one_hot": "first"}, _ENCODER.fit_transform(ROWS)),
    'one_hot = "last" and category_order = "listed"': (
        {"one_hot": "last", "category_order": "listed"},
        pd.get_dummies(ORDERED),
    ),
}
STATED_ONLY = [
    ({"one_hot": "last", "drop_first": True}, pd.get_dummies(ROWS, drop_first=True)),
    (
        {"order": ["depth", "wood", "width", "size"], "one_hot": "last"},
        pd.get_dummies(ROWS[["depth", "wood", "width", "size"]]),
    ),
]
BRIEF = {"budget": "quick", "attack": "worst-case", "params": {"worst-case": {"effort": 0.02}}}
SMALL = {"norm": "linf", "eps": 0.1, **BRIEF}


def model_and_labels(encoded):
    x = np.asarray(encoded, float)
    weights = np.array([3, -2, 1.5, -1, 0.2, 0.7, -0.6])[: x.shape[1]]
    bias = -float(np.median(x @ weights))
    return linear(weights, bias), (x @ weights + bias > 0).astype(int)


@pytest.mark.parametrize(("stated", "encoded"), [*LAYOUTS.values(), *STATED_ONLY])
def test_a_stated_layout_gives_the_librarys_own_encoding(stated, encoded):
    dataset = bench.dataset_from_frames(ROWS, np.arange(80) % 2, features=LISTED | stated)
    assert np.array_equal(dataset.test.inputs(), np.asarray(encoded, np.float32))
    assert dataset.domain.frame(dataset.test.inputs())["size"].tolist() == ROWS["size"].tolist()


@pytest.mark.parametrize("advice", LAYOUTS)
def test_a_layout_that_fits_clearly_better_stops_the_run_and_is_named(advice):
    model, y = model_and_labels(LAYOUTS[advice][1])
    with pytest.raises(bench.BenchError, match=f"but on 100% if .* write {advice} at the top"):
        bench.evaluate(model, ROWS, y, features=LISTED, eps=0.1)


def test_the_order_of_the_features_file_is_questioned_until_an_order_is_stated():
    rows = ROWS[["width", "depth"]]
    model, y = model_and_labels(rows)
    features = {"features": {"depth": {}, "width": {}}}
    with pytest.raises(bench.BenchError, match=r'order width, depth.* write order = "table"'):
        bench.evaluate(model, rows, y, features=features, eps=0.1)
    for order in ("table", "listed", ["depth", "width"]):
        dataset = bench.dataset_from_frames(rows, y, features=features | {"order": order})
        assert dataset.other_readings == ()
        assert dataset.domain.columns[0] == ("width" if order == "table" else "depth")


def equal_columns():
    """Two columns that agree in every row, so that no label tells their order."""
    rows = pd.DataFrame({"gross": ROWS.width, "net": ROWS.width})
    entry = {"net": {"may": "stay"}, "gross": {"bounds": [0, 1]}}
    return rows, (rows.gross > 0.5).to_numpy(int), {"features": entry}


@pytest.mark.slow
@pytest.mark.parametrize("is_module", [False, True])
def test_a_listed_order_that_the_labels_do_not_favour_has_to_be_stated(is_module):
    rows, y, features = equal_columns()
    model = LogisticRegression().fit(rows.to_numpy(), y)
    model.coef_[:], model.intercept_[:] = [4, 0], -2
    model = linear(np.array([4.0, 0]), -2.0) if is_module else model
    with pytest.raises(bench.BenchError, match=r'do not show whether.* write order = "table"'):
        bench.evaluate(model, rows, y, features=features, eps=0.1)
    result = bench.evaluate(model, rows, y, features=features | {"order": "table"}, **SMALL)
    assert result.samples.evaded_at.notna().tolist() == (abs(rows.gross - 0.5) < 0.1).tolist()


@pytest.mark.slow
def test_a_listed_order_is_taken_if_it_makes_no_difference_or_the_labels_favour_it():
    rows, y, features = equal_columns()
    bench.evaluate(linear(np.array([2.0, 2]), -2.0), rows, y, features=features, **SMALL)
    rows["net"] = ROWS.depth
    result = bench.evaluate(linear(np.array([0.0, 4]), -2.0), rows, y, features=features, **SMALL)
    assert (result.samples.clean == "correct").all()


def test_a_module_of_another_width_than_a_plain_frame_is_told_so():
    with pytest.raises(bench.BenchError, match="takes 3 inputs, but the data has 2 columns"):
        bench.evaluate(nn.Linear(3, 2), *equal_columns()[:2], eps=0.1)


def test_without_each_first_category_an_attacker_can_still_choose_it():
    stated, encoded = STATED_ONLY[0]
    model, y = model_and_labels(encoded)
    features = stated | {"features": {name: {"may": "stay"} for name in ("width", "depth", "wood")}}
    result = bench.evaluate(model, ROWS, y, features=features, norm="l0", eps=1, **BRIEF)
    falls = np.zeros(len(y), bool)
    for size in SIZES:
        other = encoded.assign(size_medium=size == "medium", size_small=size == "small")
        falls |= (model(torch.tensor(other.to_numpy(np.float32)))[:, 0] > 0).numpy() != y
    assert result.samples.evaded_at.notna().tolist() == falls.tolist() and falls.any()


@pytest.mark.slow
@pytest.mark.parametrize("classes", [["low", "mid", "high"], [30, 10, 20], [2, 0, 1]])
def test_classes_state_the_order_of_the_outputs(classes):
    places = np.arange(80) % 3
    rows = ROWS.assign(grade=np.array(classes)[places])
    dataset = bench.dataset_from_frames(rows, features={"label": "grade", "classes": classes})
    assert dataset.test.y.argmax(1).tolist() == places.tolist()
    assert "classes" not in dataset.assumed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Linear(4, 2), "It would fit without one of size."),
        (nn.Linear(5, 2), "write drop_first = true"),
        (nn.Sequential(nn.BatchNorm1d(9), nn.Linear(9, 2)), "all the categories of size, wood"),
    ],
)
def test_a_module_of_another_width_is_told_the_columns(model, message):
    given = "the table gives 7: width, size (3, one-hot), depth, wood (2, one-hot)."
    with pytest.raises(bench.BenchError, match=f"{re.escape(given)}.*{re.escape(message)}"):
        bench.evaluate(model, ROWS, np.arange(80) % 2, features={}, eps=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"order": ["width", "size", "depth"]}, "order lacks the column 'wood'"),
        ({"order": ["width", "size", "dept"]}, "'dept' in order is no feature. Did you mean"),
        ({"order": ["width", "Width"]}, "order has 'Width' twice"),
        ({"one_hot": "end"}, "one_hot is 'end'"),
        ({"classes": ["0", "2"]}, "'1'"),
        ({"decimal": ","}, "decimal is for text files"),
    ],
)
def test_a_layout_that_cannot_be_is_refused(stated, message):
    with pytest.raises(bench.BenchError, match=message):
        bench.dataset_from_frames(ROWS, np.arange(80) % 2, features=stated)
