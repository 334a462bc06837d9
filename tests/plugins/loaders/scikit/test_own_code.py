"""What a model does not say of its columns is found by running it. Its `predict` is the truth."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    LabelEncoder,
    OneHotEncoder,
    StandardScaler,
)

import bench
from bench.data.tabular.from_file import read_feature_table
from bench.data.tabular.from_frames import tabular_dataset
from bench.run.model_metadata import schemas_of
from bench.run.plugin_selection import checked_registry
from bench.run.settings.settings import settings_from
from bench_plugins.loaders.scikit import SCIKIT_LEARN

WORDS, CODES = ["Hull", "Leith", "Wick"], [4, 7, 30]
OneHot = partial(OneHotEncoder, handle_unknown="ignore", sparse_output=False)


def cargo(ports, count=90):
    """The last port decides the class."""
    ports = pd.Series([*ports] * (count // len(ports)))
    rows = pd.DataFrame({"mass": np.random.default_rng(3).random(len(ports)), "port": ports})
    return rows, (np.arange(len(rows)) % ports.nunique(False) == ports.nunique(False) - 1) * 1


def after(function, *steps):
    return make_pipeline(FunctionTransformer(function), *steps, LogisticRegression(C=100))


def of_port(step, column="port"):
    return make_column_transformer((step, [column]), remainder="passthrough")


def schemas(model):
    settings = settings_from({})
    return schemas_of(settings, checked_registry(settings), model)


def table(model, rows, y, **features):
    return tabular_dataset({"": (rows, y)}, features, {}, schemas(model))


def from_csv(folder, model, rows, y, **features):
    rows.assign(y=y).to_csv(folder / "t.csv", index=False)
    return read_feature_table(folder / "t.csv", {"label": "y", **features}, schemas(model))


def answers(model, dataset):
    x = dataset.test.inputs()
    setup = bench.LoaderSetup(source=model, dataset=dataset, input_shape=x.shape[1:], params=None)
    return SCIKIT_LEARN.load(setup).judged(x).argmax(1).tolist()


class Holder(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.parts_ = {"all": make_pipeline(of_port(OneHot()), LogisticRegression()).fit(x, y)}
        self.classes_ = np.unique(y)
        return self

    def predict(self, x):
        return self.parts_["all"].predict(x)


def in_a_closure():
    encoder = LabelEncoder().fit(WORDS)
    return after(lambda f: f.assign(port=encoder.transform(f.port)))


HIDDEN = {
    "attribute": (Holder, WORDS),
    "closure": (in_a_closure, WORDS),
    "selected": (lambda: after(lambda f: f[["port"]].to_numpy(), OneHotEncoder()), WORDS),
    "records": (lambda: after(lambda f: f.to_dict("records"), DictVectorizer()), WORDS),
    "added": (lambda: after(lambda f: f.assign(two=2 * f.mass), of_port(OneHot())), CODES),
    "as text": (lambda: after(lambda f: f[["port"]].astype(str), OneHotEncoder()), CODES),
    "imputed": (lambda: after(None, KNNImputer(), of_port(OneHot(), 1)), CODES),
    "bagged": (lambda: BaggingClassifier(after(None, of_port(OneHot(), 1)), 2), CODES),
}


@pytest.mark.parametrize("name", HIDDEN)
@pytest.mark.parametrize("seen", [1, 2])
def test_an_encoders_categories_are_found_wherever_it_is(name, seen):
    build, ports = HIDDEN[name]
    rows, y = cargo(ports)
    model, there = build().fit(rows, y), rows.port.isin(ports[:seen])
    mass, port = table(model, rows[there], y[there]).domain.features
    assert mass.kind == "real" and port.categories == tuple(ports)


def test_of_two_equal_columns_only_the_encoded_one_gets_the_categories():
    rows, y = cargo(CODES)
    rows.insert(0, "crew", rows.port)
    model, there = after(lambda f: f.copy(), of_port(OneHot())).fit(rows, y), rows.port != 30
    crew, _, port = table(model, rows[there], y[there]).domain.features
    assert crew.kind == "real" and port.categories == tuple(CODES)


@pytest.mark.parametrize(
    ("ports", "coasts"), [(WORDS, ["east", "east", "north"]), (CODES, ["a", "b", "c"])]
)
def test_a_column_that_is_encoded_in_another_form_needs_its_categories(ports, coasts):
    rows, y = cargo(ports)
    coast = dict(zip(ports, coasts, strict=True))
    model = after(lambda f: f.port.map(coast).to_frame(), OneHot()).fit(rows, y)
    there = rows.port != ports[-1]
    with pytest.raises(bench.BenchError, match=r"port = \{ categories"):
        table(model, rows[there], y[there])
    table(model, rows[there], y[there], features={"port": {"categories": ports}})


@pytest.mark.parametrize(
    "build",
    [
        lambda: after(None, KBinsDiscretizer(3, strategy="uniform")),
        lambda: after(lambda f: (f > 0.5).astype(str), OneHot()),
    ],
)
@pytest.mark.parametrize("count", [2, 3])
def test_binned_numbers_stay_numbers(build, count):
    rows, y = cargo([0, 1, 2])
    model, there = build().fit(rows, y), rows.port < count
    kinds = [f.kind for f in table(model, rows[there], y[there]).domain.features]
    assert kinds == ["real", "real"]


def test_an_encoded_number_that_may_only_rise_takes_no_fractions():
    rows, y = cargo([1, 2, 3])
    model = after(None, of_port(OneHot())).fit(rows, y)
    dataset = table(model, rows, y, features={"port": {"may": "rise"}})
    assert dataset.domain.features[1].kind == "integer"


def with_extras():
    rows, y = cargo([1.0, 2.5])
    extras = {"ref": [f"r{at}" for at in range(90)], "day": pd.date_range("2021", periods=90)}
    return rows.assign(**extras, y=y), y


@pytest.mark.parametrize(
    "first",
    [
        make_column_transformer((StandardScaler(), ["mass", "port"])),
        FunctionTransformer(lambda f: f.drop(columns=["ref", "day", "y"])),
    ],
)
def test_a_pipeline_may_be_fitted_on_columns_that_it_drops(first):
    rows, y = with_extras()
    model = make_pipeline(first, LogisticRegression()).fit(rows, y)
    dataset = table(model, rows, None, label="y", ignore=["ref", "day"])
    assert answers(model, dataset) == model.predict(rows).tolist()


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("day", lambda f: f.day.dt.day),
        ("ref", lambda f: f.ref == "r3"),
        ("ref", lambda f: f.ref.notna()),
    ],
)
def test_an_ignored_column_that_is_read_is_refused_with_advice_that_works(name, read):
    rows, y = with_extras()
    rows = rows[["mass", "port", name]]
    model = after(lambda f: np.c_[f.port, read(f)]).fit(rows, y)
    with pytest.raises(bench.BenchError, match=f"column '{name}' and needs it.* may = .stay"):
        answers(model, table(model, rows, y, ignore=[name]))
    dataset = table(model, rows, y, features={name: {"kind": "category", "may": "stay"}})
    assert answers(model, dataset) == model.predict(rows).tolist()


AS_WRITTEN = {
    "code": (["310", "077"], lambda f: f.port.astype(str).str.startswith("0").to_frame()),
    "number": ([3, 8], lambda f: (f.port == 8).to_frame()),
    "value": (["SA", "NA"], lambda f: (f.port == "NA").to_frame()),
    "missing": (["SA", np.nan], lambda f: f.port.isna().to_frame()),
}


@pytest.mark.parametrize("name", AS_WRITTEN)
def test_a_files_cells_are_read_as_the_labels_show_that_a_step_takes_them(tmp_path, name):
    ports, step = AS_WRITTEN[name]
    rows, y = cargo(ports)
    model = after(step).fit(rows, y)
    written = rows.assign(port=rows.port.fillna("NA").astype(str).str.zfill(2))
    assert answers(model, from_csv(tmp_path, model, written, y)) == y.tolist()


@pytest.mark.parametrize(
    ("name", "said"), [("code", {"kind": "category"}), ("value", {"categories": ["SA", "NA"]})]
)
def test_a_reading_that_too_few_rows_show_has_to_be_stated(tmp_path, name, said):
    ports, step = AS_WRITTEN[name]
    rows, y = cargo(ports)
    model = after(step).fit(rows, y)
    with pytest.raises(bench.BenchError, match=f"port is '{ports[1]}'.*{next(iter(said))}"):
        from_csv(tmp_path, model, rows[:4], y[:4])
    dataset = from_csv(tmp_path, model, rows[:4], y[:4], features={"port": said})
    assert answers(model, dataset) == y[:4].tolist()


def test_padded_numbers_stay_numbers_for_a_model_that_computes_with_them(tmp_path):
    rows, y = cargo([3, 11])
    model = after(None, StandardScaler()).fit(rows, y)
    dataset = from_csv(tmp_path, model, rows.assign(port=["03", "11"] * 45), y)
    assert dataset.domain.features[1].kind == "real"


@pytest.mark.parametrize("ports", [["SA", "NA"], ["1", "2"], ["07", "7"], [" a", " b"]])
def test_a_hidden_encoder_gets_a_files_cells_as_it_knows_them(tmp_path, ports):
    rows, y = cargo(ports)
    model = after(lambda f: f[["port"]].to_numpy(), OneHot()).fit(rows, y)
    assert answers(model, from_csv(tmp_path, model, rows[:4], y[:4])) == y[:4].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ports", "options"),
    [
        (["310", "077"], {}),
        (["SA", "NA"], {}),
        ([" a", " b"], {}),
        ([1, 2, np.nan], {"dummy_na": True}),
        (WORDS, {"dummy_na": True, "drop_first": True}),
        (WORDS, {"prefix_sep": "="}),
    ],
)
def test_a_files_cells_become_the_dummies_that_a_model_was_fitted_on(tmp_path, ports, options):
    rows, y = cargo(ports)
    rows = rows.rename(columns={"mass": " mass"})
    model = LogisticRegression(C=100).fit(pd.get_dummies(rows, columns=["port"], **options), y)
    assert answers(model, from_csv(tmp_path, model, rows, y)) == y.tolist()


@pytest.mark.slow
def test_dummies_of_another_prefix_are_refused_with_the_name_to_give():
    rows, y = cargo(WORDS)
    model = LogisticRegression(C=100).fit(pd.get_dummies(rows, prefix="to"), y)
    with pytest.raises(bench.BenchError, match="dummy of port, rename that column to 'to'"):
        answers(model, table(model, rows, y))
    assert answers(model, table(model, rows.rename(columns={"port": "to"}), y)) == y.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("classes", [("01", "02"), ("EU", "NA")])
def test_a_files_labels_are_read_as_the_model_spells_its_classes(tmp_path, classes):
    rows, y = cargo([1, 2])
    y = np.array(classes)[y]
    assert from_csv(tmp_path, LogisticRegression().fit(rows, y), rows, y).labels.names == classes


@pytest.mark.slow
def test_a_label_that_reads_as_missing_is_refused_until_it_is_in_classes(tmp_path):
    rows, y = cargo([1, 2])
    y = np.array(["EU", "NA"])[y]
    with pytest.raises(bench.BenchError, match="in the features file's classes"):
        from_csv(tmp_path, None, rows, y)
    assert from_csv(tmp_path, None, rows, y, classes=["NA", "EU"]).labels.names == ("NA", "EU")
