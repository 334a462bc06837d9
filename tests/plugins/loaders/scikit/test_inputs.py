"""A pipeline gets the user's own columns, values and types. Its own `predict` is the truth."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from estimators import loaded_for
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import bench
from bench.data.pipeline_schema import Schemas
from bench.data.tabular.encoding import for_models
from bench.data.tabular.from_file import read_feature_table
from bench.data.tabular.from_frames import tabular_dataset
from bench_plugins.loaders.scikit import SCIKIT_LEARN

pytestmark = pytest.mark.slow

BRIEF = {"budget": "quick", "attack": "worst-case", "params": {"worst-case": {"effort": 0.02}}}
LINEAR = {"budget": "quick", "attack": "apgd-ce", "params": {"apgd-ce": {"steps": 5}}}
"""Enough to reach the best corner for a linear model."""
RANDOM = {"budget": "quick", "attack": "square", "params": {"square": {"queries": 40}}}
"""Enough where one feature moves."""
PORTS = ["hull", "leith", "tyne", "wick"]


def cargo(count=240):
    random = np.random.default_rng(5)
    rows = pd.DataFrame(random.random((count, 2)), columns=["mass", "days"])
    rows.insert(1, "port", random.choice(PORTS, count))
    return rows, (rows.mass - rows.days / 2 + (rows.port == "wick") / 2 > 0.35).to_numpy(int)


def encoding(encoder, column="port", final=None):
    columns = make_column_transformer((encoder, [column]), remainder="passthrough")
    return make_pipeline(columns, final or LogisticRegression(C=100))


def tree():
    return DecisionTreeClassifier(max_depth=4, random_state=0)


def schemas(model):
    return Schemas((SCIKIT_LEARN.schema(model),), only=True)


def table_for(model, rows, y, features=None):
    return tabular_dataset({"": (rows, y)}, features or {}, {}, schemas(model))


def assert_falls_at(neighbours, model, x, y, search=LINEAR, **settings):
    """The clean answers and the worst case are those of `predict` on `x` and its `neighbours`."""
    samples = bench.evaluate(model, x, y, **settings, **search).samples
    assert (samples.clean == "correct").tolist() == (model.predict(x) == y).tolist()
    falls = np.any([model.predict(one) != y for one in (x, *neighbours)], 0)
    assert (samples.evaded_at.notna() | (samples.clean != "correct")).tolist() == falls.tolist()
    assert (model.predict(x) != y).sum() < falls.sum() < len(y)


def test_a_frame_of_numbers_is_matched_by_name_and_bounds_follow_the_frame():
    rows, y = cargo()
    rows = rows[["mass", "days"]].assign(days=rows.days * 30)
    model = LogisticRegression(C=100).fit(rows, y)
    rows, y = rows[:24], y[:24]
    ends = [(rows + step).clip(0, [1, 30]) for step in ([0.1, -0.1], [-0.1, 0.1])]
    result = bench.evaluate(
        model, rows[["days", "mass"]], y, bounds=[(0, 30), (0, 1)], norm="linf", eps=0.1, **LINEAR
    )
    holds = np.all([model.predict(end) == y for end in (rows, *ends)], 0)
    assert result.summary.set_index("attack").accuracy["apgd-ce"] == pytest.approx(
        100 * holds.mean()
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [(["mass", "tons"], "fitted on the column 'days'"), (["days", "id", "mass"], "column 'id'")],
)
def test_a_frame_with_other_columns_is_refused_by_name(columns, message):
    rows, y = cargo()
    model = LogisticRegression().fit(rows[["mass", "days"]], y)
    given = pd.DataFrame(0.5, range(4), columns)
    with pytest.raises(bench.BenchError, match=message):
        bench.evaluate(model, given, [0, 1, 0, 1], eps=0.1)


ENCODERS = {
    "one-hot": lambda: encoding(OneHotEncoder(drop="first")),
    "imputed": lambda: encoding(
        make_pipeline(SimpleImputer(strategy="most_frequent"), OrdinalEncoder()), final=tree()
    ),
    "searched": lambda: GridSearchCV(encoding(OneHotEncoder()), {"memory": [None]}, cv=2),
    "tidied": lambda: encoding(
        make_pipeline(FunctionTransformer(lambda f: f.map(str.strip)), OneHotEncoder())
    ),
    "binned": lambda: HistGradientBoostingClassifier(max_iter=5, categorical_features=["port"]),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_the_categories_are_those_that_the_encoder_was_fitted_on(name):
    rows, y = cargo()
    model, there = ENCODERS[name]().fit(rows, y), rows.port.isin(PORTS[:2]).to_numpy()
    assert table_for(model, rows[there], y[there]).domain.features[1].categories == tuple(PORTS)
    stated = {"features": {"port": {"categories": PORTS[:3]}}}
    domain = table_for(model, rows[there], y[there], stated).domain
    assert domain.features[1].categories == tuple(PORTS[:3])


def test_a_tasks_table_is_read_again_with_the_encoders_categories():
    rows, y = cargo()
    model, there = encoding(OneHotEncoder()).fit(rows, y), (rows.port != "hull").to_numpy()
    task = bench.dataset_from_frames(rows[there], y[there], features={})
    dataset = for_models(replace(task, test=task.test[5:]), lambda: schemas(model))
    assert dataset.domain.features[1].categories == tuple(PORTS)
    assert dataset.domain.frame(dataset.test.inputs()).equals(
        rows[there][5:].reset_index(drop=True)
    )


def test_an_attacker_takes_a_numbered_category_that_no_test_row_has():
    rows, y = cargo()
    rows["port"] = rows.port.map(dict(zip(PORTS, (40, 7, 12, 9), strict=True)))
    model = encoding(OneHotEncoder()).fit(rows, y)
    there = np.flatnonzero(rows.port != 9)[:16]
    rows, stay = rows.iloc[there], {"mass": {"may": "stay"}, "days": {"may": "stay"}}
    others = [rows.assign(port=port) for port in (40, 7, 12, 9)]
    assert_falls_at(
        others, model, rows, y[there], RANDOM, features={"features": stay}, norm="l0", eps=1
    )


def test_a_model_that_was_fitted_on_dummies_gets_them_by_name():
    rows, y = cargo()
    dummies = pd.get_dummies(rows)
    model, there = tree().fit(dummies, y), (rows.port != "wick").to_numpy()
    dataset = table_for(model, rows[there], y[there])
    assert dataset.domain.features[1].categories == tuple(PORTS)
    answers = loaded_for(model, dataset).judged(dataset.test.inputs()).argmax(1)
    assert answers.tolist() == model.predict(dummies[there]).tolist()


@pytest.mark.parametrize("final", [LogisticRegression(C=100), tree()])
@pytest.mark.parametrize("drop_first", [False, True])
def test_a_model_of_one_hot_arrays_is_refused_until_its_layout_is_stated(final, drop_first):
    rows, y = cargo()
    x = pd.get_dummies(rows, drop_first=drop_first).to_numpy(float)
    model, features = final.fit(x, y), {"drop_first": drop_first}
    with pytest.raises(bench.BenchError, match='write one_hot = "last"'):
        bench.evaluate(model, rows, y, features=features, eps=0.1)
    dataset = table_for(model, rows, y, features | {"one_hot": "last"})
    answers = loaded_for(model, dataset).judged(dataset.test.inputs()).argmax(1)
    assert answers.tolist() == model.predict(x).tolist()


def test_a_pipeline_that_takes_columns_by_position_is_tried_in_the_other_order():
    rows, y = cargo()
    rows["days"] *= 40
    model = encoding(OneHotEncoder(), column=1, final=tree()).fit(rows.to_numpy(), y)
    features = {"features": {"days": {}, "port": {}, "mass": {}}}
    with pytest.raises(bench.BenchError, match='write order = "table"'):
        bench.evaluate(model, rows, y, features=features, eps=0.1)


def test_unchanged_values_and_types_reach_a_pipeline_bit_for_bit():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "fine": 0.5 + random.random(40) * 1e-6,
            "wide": random.normal(0, 1e6, 40),
            "stamp": 1_650_000_000 + random.integers(0, 5000, 40),
            "count": pd.array([None, *random.integers(0, 9, 39)], "Int64"),
            "flag": random.random(40) < 0.5,
            "size": pd.Categorical(random.choice([*"SML"], 40), [*"SML"], ordered=True),
            "zip": [None, *random.choice(["007", "7", "070"], 39)],
        }
    )
    said = {"stamp": {"kind": "integer"}, "count": {"kind": "integer"}, "zip": {"kind": "category"}}
    given = {"": (rows, np.arange(40) % 2)}
    dataset = tabular_dataset(given, {"features": said}, {}, Schemas((bench.Schema(),), only=True))
    pd.testing.assert_frame_equal(
        dataset.domain.frame(dataset.test.inputs()), rows, check_exact=True
    )


def test_a_relation_and_the_evasions_keep_the_units_of_unix_times(tmp_path):
    sent = 1_650_000_000 + np.arange(20) * 7
    rows = pd.DataFrame({"sent": sent, "paid": sent + np.arange(20) % 10 * 3})
    late = FunctionTransformer(lambda f: (f.paid - f.sent).to_frame())
    y = (rows.paid - rows.sent > 13).to_numpy(int)
    model = make_pipeline(late, LogisticRegression(C=1e3)).fit(rows, y)
    paid = {"kind": "integer", "bounds": [1_650_000_000, 1_650_000_200]}
    features = {"relations": "sent <= paid", "features": {"sent": {"may": "stay"}, "paid": paid}}
    ends = [rows.assign(paid=(rows.paid + step).clip(rows.sent)) for step in (-6, 6)]
    assert_falls_at(
        ends, model, rows, y, RANDOM, features=features, norm="linf", eps=0.03, out=tmp_path
    )
    saved = pd.read_csv(tmp_path / "evasions.csv")
    assert (saved.sent == sent[saved["index"]]).all()
    assert (model.predict(saved[["sent", "paid"]]) != y[saved["index"]]).all()


def beyond_float32(steps):
    """The class is in digits of the first column that float32 lacks."""
    x = np.c_[0.75 + np.arange(steps) * 1e-12, np.linspace(0, 1, steps)]
    y = np.arange(steps) % 2
    parity = FunctionTransformer(lambda x: np.round((x[:, :1] - 0.75) * 1e12) % 2)
    return make_pipeline(parity, tree()).fit(x, y), x, y


def test_an_array_keeps_its_float64_digits():
    model, x, y = beyond_float32(4)
    assert (bench.evaluate(model, x, y, eps=0.1, **LINEAR).samples.clean == "correct").all()


def test_a_model_that_reads_digits_which_cannot_be_kept_is_refused():
    with pytest.raises(bench.BenchError, match="digits of the column 0 that are beyond float32"):
        bench.evaluate(*beyond_float32(50), eps=0.1)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "codes", [("007", "7", "070"), ("NA", "EU", "none"), (1, 2, 30), (" Dover", " ?", "Ve\u0301e")]
)
def test_a_files_codes_reach_the_pipeline_as_its_encoder_knows_them(tmp_path, suffix, codes):
    rows, y = cargo(30)
    rows = rows.round(4).assign(port=[*codes] * 10)
    model, path = encoding(OneHotEncoder()).fit(rows, y), tmp_path / f"t.{suffix}"
    (rows.assign(y=y).to_csv if suffix == "csv" else rows.assign(y=y).to_excel)(path)
    dataset = read_feature_table(path, {"label": "y"}, schemas(model))
    assert dataset.domain.frame(dataset.test.inputs()).to_dict() == rows.to_dict()


def test_numbers_for_an_encoder_of_codes_are_refused():
    rows, y = cargo(30)
    model = encoding(OneHotEncoder(handle_unknown="ignore"))
    model.fit(rows.assign(port=["04", "05"] * 15), y)
    with pytest.raises(bench.BenchError, match=r"port is 4, but .* knows text such as '04'"):
        table_for(model, rows.assign(port=[4, 5] * 15), y)


def with_gaps():
    """A row without its first value is mostly of class 1, unlike one where that is low."""
    x = np.random.default_rng(1).random((400, 3))
    y = (x @ [1, 0.6, -0.6] > 0.55).astype(int)
    x[(x[:, 0] > 0.6) & (np.arange(400) % 2 == 0), 0] = np.nan
    x[::9, 2] = np.nan
    return x, y


FILLERS = {
    "linear": lambda: make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()),
    "indicator": lambda: make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression(C=9)),
    "tree": tree,
    "imputed tree": lambda: make_pipeline(SimpleImputer(add_indicator=True), tree()),
    "binned": lambda: HistGradientBoostingClassifier(max_iter=4, learning_rate=0.5),
    "neighbours": lambda: make_pipeline(KNNImputer(), LogisticRegression()),
    "neighbours' tree": lambda: make_pipeline(KNNImputer(), tree()),
}


@pytest.mark.parametrize("name", FILLERS)
def test_the_translation_and_the_trees_treat_a_missing_value_as_the_model_does(name):
    x, y = with_gaps()
    model = FILLERS[name]().fit(x, y)
    dataset = table_for(model, pd.DataFrame(x), y)
    ours, inputs = loaded_for(model, dataset), dataset.test.inputs()
    assert ours.judged(inputs).argmax(1).tolist() == model.predict(x).tolist()
    if name.startswith("neighbours"):  # what they fill in depends on the other values
        assert ours.judged.translation is None and ours.trees is None
    elif ours.trees is None:
        found = ours.judged.translation(inputs).diff()[:, 0]
        assert found.numpy() == pytest.approx(model.decision_function(x), abs=1e-4)
    else:
        *_, leaves = ours.trees.paths(inputs)
        assert ours.trees.value[leaves].sum(1).argmax(1).tolist() == model.predict(x).tolist()


@pytest.mark.parametrize("name", ["indicator", "tree"])
@pytest.mark.parametrize("as_table", [False, True])
def test_rows_with_missing_values_fall_where_brute_force_says(name, as_table):
    x, y = with_gaps()
    model, x, y = FILLERS[name]().fit(x, y), x[:24], y[:24]
    near = [(x + steps).clip(0, 1) for steps in product(np.linspace(-0.12, 0.12, 7), repeat=3)]
    features = {"features": {name: {"bounds": [0, 1]} for name in "012"}} if as_table else None
    x = pd.DataFrame(x) if as_table else x
    search = BRIEF if name == "tree" else LINEAR
    assert_falls_at(near, model, x, y, search, features=features, norm="linf", eps=0.12)


def test_in_an_array_the_certified_rows_are_those_that_hold_with_their_values_still_missing():
    x, y = with_gaps()
    model, x, y = FILLERS["indicator"]().fit(x, y), x[:24], y[:24]
    corners = [(x + steps).clip(0, 1) for steps in product((-0.12, 0.12), repeat=3)]
    holds = np.all([model.predict(corner) == y for corner in corners], 0)
    result = bench.evaluate(model, x, y, norm="linf", eps=0.12, certify=True, **LINEAR)
    assert result.samples.certified_to.notna().tolist() == holds.tolist()
    assert np.isnan(x[holds]).any() and np.isnan(x[~holds]).any()


def test_an_array_may_lack_values_only_in_the_column_that_is_imputed():
    x, y = with_gaps()
    x[:, 2] = np.nan_to_num(x[:, 2])
    model = encoding(SimpleImputer(), column=0).fit(x, y)
    x, y = x[:24], y[:24]
    ends = [(x + side * np.array([0.1, 0.1, -0.1])).clip(0, 1) for side in (1, -1)]
    assert_falls_at(ends, model, x, y, norm="linf", eps=0.1)


def test_a_missing_value_is_refused_for_a_model_that_takes_none():
    x, y = with_gaps()
    with pytest.raises(bench.BenchError, match=r"fill in the column [02] as"):
        bench.evaluate(LogisticRegression().fit(np.nan_to_num(x), y), x, y, eps=0.1)
    with pytest.raises(bench.BenchError, match=r"x\[0\] holds NaN"):
        bench.evaluate(torch.nn.Linear(3, 2), x, y, eps=0.1)


def test_codes_for_an_encoder_are_not_attacked_as_real_numbers():
    rows, y = cargo()
    rows["port"] = rows.port.map(PORTS.index) / 4
    model = encoding(OneHotEncoder(handle_unknown="ignore")).fit(rows, y)
    with pytest.raises(bench.BenchError, match=r"'port' as categories.*features=\{\}"):
        bench.evaluate(model, rows, y, eps=0.3, **LINEAR)
    assert not bench.evaluate(model, rows[:9], y[:9], features={}, eps=0.3, **LINEAR).failed
