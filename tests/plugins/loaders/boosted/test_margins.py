"""The trees that are read add up to the library's own margins, on thresholds and gaps too."""

import numpy as np
import pandas as pd
import pytest
import torch
from boosted_models import assert_adds_up, lgb, lightgbm, numbers, opened, people, xgb, xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from bench import BenchError

BAGGED = {"subsample": 0.7, "subsample_freq": 1}
MODELS = {
    "xgboost": lambda: xgb(base_score=0.3),
    "xgboost exact, pruned": lambda: xgb(tree_method="exact", gamma=4, max_depth=5),
    "xgboost dart": lambda: xgb(booster="dart", rate_drop=0.5),
    "xgboost forest": lambda: xgboost.XGBRFClassifier(n_estimators=4, max_depth=3, n_jobs=1),
    "xgboost vector leaves": lambda: xgb(multi_strategy="multi_output_tree"),
    "xgboost missing=0": lambda: xgb(missing=0.0),
    "xgboost missing=-1": lambda: xgb(missing=-1.0),
    "lightgbm": lgb,
    "lightgbm dart": lambda: lgb(boosting_type="dart", drop_rate=0.5, skip_drop=0),
    "lightgbm forest": lambda: lgb(boosting_type="rf", **BAGGED),
    "lightgbm zero_as_missing": lambda: lgb(zero_as_missing=True),
    "lightgbm use_missing=False": lambda: lgb(use_missing=False),
    "lightgbm without splits": lambda: lgb(min_child_samples=1000),
}


def margins(model, x):
    if isinstance(model, xgboost.XGBModel):
        return model.predict(x, output_margin=True)
    return model.predict(x, raw_score=True)


def with_neighbours(x):
    """Also the float32 numbers next to each value, and gaps where training had none."""
    single = x.astype(np.float32)
    near = [np.nextafter(single, np.float32(way)) for way in (-1, 1)]
    gaps = np.where(np.random.default_rng(0).random(x.shape) < 0.3, np.nan, single)
    return np.concatenate([single, *near, gaps]).astype(np.float32)


def assert_judged_as_predicted(loaded, inputs, answers):
    top = loaded.judged(inputs).topk(2)
    assert top.indices[:, 0].tolist() == answers.tolist()
    assert (top.values[:, 0] > top.values[:, 1]).all()


@pytest.mark.parametrize(("classes", "special"), [(2, 0.0), (3, np.nan)])
@pytest.mark.parametrize("name", MODELS)
def test_the_trees_add_up_to_the_margins(name, classes, special):
    x, y = numbers(classes, special=special)
    model, x = MODELS[name]().fit(x, y), with_neighbours(x)
    loaded, inputs = opened(model, x, np.tile(y, 4))
    assert_adds_up(loaded, inputs, margins(model, x))
    assert_judged_as_predicted(loaded, inputs, model.predict(x))


@pytest.mark.parametrize(
    ("make", "classes"),
    [
        (lambda: xgb(objective="binary:logitraw"), 2),
        (lambda: xgb(objective="binary:hinge"), 2),
        (lambda: xgb(objective="multi:softmax"), 3),
        (lambda: xgb(objective="multi:softmax", num_class=2), 2),
        (lambda: lgb(objective="multiclassova"), 3),
        (lambda: lgb(objective="multiclass", num_class=2), 2),
        (lambda: lgb(objective="cross_entropy"), 2),
        (lambda: lgb(objective="regression"), 2),
    ],
)
def test_predict_decides_under_any_objective(make, classes):
    x, y = numbers(classes)
    model = make().fit(x, y)
    loaded, inputs = opened(model, x, y)
    assert loaded.trees is not None
    assert_judged_as_predicted(loaded, inputs, model.predict(x))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_labels_have_a_margin_each(strategy):
    x = numbers()[0]
    y = (x > 0).astype(int)
    model = xgb(multi_strategy=strategy).fit(x, y)
    for source in (model, model.get_booster()):
        loaded, inputs = opened(source, x, y)
        assert_adds_up(loaded, inputs, margins(model, x))
        assert not loaded.signature.exclusive
        assert ((loaded.judged(inputs) > 0).numpy() == model.predict(x)).all()


@pytest.mark.parametrize(
    "make", [lambda: xgb(enable_categorical=True), lgb, lambda: lgb(max_cat_to_onehot=10)]
)
@pytest.mark.parametrize("as_read", [False, True], ids=["categoricals", "text"])
def test_categories_keep_the_codes_of_training(make, as_read):
    frame, y = people()
    model = make().fit(frame, y)
    rows = (frame["main job"] != "smith").to_numpy()  # which has the first code
    frame, y = frame[rows], y[rows]
    given = frame.astype({"main job": object, "zone": "int64"}) if as_read else frame
    loaded, inputs = opened(model, given[given.columns[::-1]], y, features={})
    assert inputs.shape[1] == 1 + 6 + 3
    assert_adds_up(loaded, inputs, margins(model, frame))
    assert_judged_as_predicted(loaded, inputs, model.predict(frame))


@pytest.mark.parametrize("make", [lambda: xgb(enable_categorical=True), lgb])
def test_a_new_category_goes_where_its_library_sends_it(make):
    frame, y = people()
    model = make().fit(frame, y)
    frame["main job"] = frame["main job"].cat.rename_categories({"nurse": "chef"})
    assert_adds_up(*opened(model, frame, y, features={}), margins(model, frame))


@pytest.mark.parametrize("make", [lambda: xgb(enable_categorical=True), lgb])
def test_categories_behind_a_step_of_your_own_are_all_open_to_the_attacker(make):
    frame, y = people()
    frame = frame.drop(columns="zone").astype({"main job": object}).fillna({"main job": "cook"})
    typed = FunctionTransformer(lambda rows: rows.astype({"main job": "category"}))
    model = make_pipeline(typed, make()).fit(frame, y)
    rows = frame["main job"].isin(["smith", "nurse"]).to_numpy()
    loaded, inputs = opened(model, frame[rows], y[rows], features={})
    assert inputs.shape[1] == 1 + 5
    assert_adds_up(loaded, inputs, margins(model[-1], typed.transform(frame[rows])))


def test_lightgbm_splits_ordered_categories_as_numbers():
    frame, y = people()
    frame["main job"] = frame["main job"].cat.as_ordered()
    model = lgb().fit(frame, y)
    assert_adds_up(*opened(model, frame, y, features={}), margins(model, frame))


def test_lightgbm_does_not_give_ordered_categories_to_a_column_of_codes():
    frame, y = people()
    frame["main job"] = frame["main job"].cat.rename_categories(range(1, 6)).cat.as_ordered()
    frame["zone"] = frame["zone"].cat.codes
    model = lgb().fit(frame, y, categorical_feature=["zone"])
    assert_adds_up(*opened(model, frame, y, features={}), margins(model, frame))
    with pytest.raises(BenchError, match="If they were ordered"):
        opened(model, frame.astype(float), y, features={})


def test_lightgbm_codes_that_are_as_many_as_the_ordered_categories_are_refused():
    frame, y = people()
    frame["main job"] = frame["main job"].cat.rename_categories(range(1, 6)).cat.as_ordered()
    frame["zone"] = np.arange(len(frame)) % 5
    model = lgb().fit(frame, y, categorical_feature=["zone"])
    with pytest.raises(BenchError, match="zone, which holds 0"):
        opened(model, frame.astype(float), y, features={})


def test_lightgbm_finds_dummies_whose_names_had_spaces():
    frame, y = people()
    frame = frame.dropna().drop(columns="zone")
    dummies, y = pd.get_dummies(frame), (frame["main job"] == "blue collar").to_numpy()
    model = lgb().fit(dummies, y)
    assert_adds_up(*opened(model, frame, y, features={}), margins(model, dummies))


def test_xgboost_takes_the_frames_codes_for_text_that_it_garbles():
    frame, y = people()
    frame["main job"] = frame["main job"].cat.rename_categories({"smith": "Bäcker"})
    model = xgb(enable_categorical=True).fit(frame, y)
    assert_adds_up(*opened(model, frame, y, features={}), margins(model, frame))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("fitted_on", ["frame", "array"])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_codes_in_an_array_are_intervals(library, fitted_on):
    frame, y = people()
    codes = frame.apply(lambda c: c.cat.codes.replace(-1, np.nan) if c.dtype == "category" else c)
    x = codes.to_numpy(np.float32)
    if fitted_on == "frame":
        model = (xgb(enable_categorical=True) if library == "xgboost" else lgb()).fit(frame, y)
    elif library == "xgboost":
        model = xgb(enable_categorical=True, feature_types=["q", "c", "c"]).fit(x, y)
    else:
        model = lgb().fit(x, y, categorical_feature=[1, 2])
    x = np.concatenate([x, x - 0.5, x + 1.5, np.nextafter(x, np.float32(-1))])
    loaded, inputs = opened(model, x, np.tile(y, 4), bounds=(-2, 8))
    assert_adds_up(loaded, inputs, margins(model, x))
    assert "codes of categories" in loaded.notes[0]


@pytest.mark.parametrize("make", [xgb, lgb])
@pytest.mark.parametrize("sparse", [0, 1])
def test_splits_are_carried_back_through_a_pipeline(make, sparse):
    frame, y = people()
    steps = (OneHotEncoder(), ["main job", "zone"]), ("passthrough", ["net pay"])
    encoder = make_column_transformer(*steps, sparse_threshold=sparse)
    model = make_pipeline(encoder, StandardScaler(with_mean=not sparse), make()).fit(frame, y)
    expected = margins(model[-1], model[:-1].transform(frame))
    assert_adds_up(*opened(model, frame, y, features={}), expected)


@pytest.mark.parametrize("make", [xgb, lambda: lgb(boosting_type="rf", sigmoid=2, **BAGGED)])
@pytest.mark.parametrize(
    ("wrap", "classes"),
    [
        (lambda model: FixedThresholdClassifier(model, threshold=0.6), 2),
        (lambda model: CalibratedClassifierCV(model, cv=2), 3),
        (lambda model: GridSearchCV(model, {"n_estimators": [3]}, cv=2), 3),
        (OneVsRestClassifier, 3),
    ],
)
def test_wrappers_are_opened_and_their_scores_need_no_correction(make, wrap, classes):
    x, y = numbers(classes)
    model = wrap(make()).fit(x, y)
    loaded, inputs = opened(model, x, y)
    assert loaded.trees is not None and len(loaded.notes) == 1
    assert (loaded.judged.scores(inputs).argmax(1).numpy() == model.predict(x)).mean() > 0.99
    assert_judged_as_predicted(loaded, inputs, model.predict(x))


def test_a_subclass_answers_with_its_own_predict():
    class Cautious(xgboost.XGBClassifier):
        def predict(self, x):
            return (self.predict_proba(x)[:, 1] > 0.7).astype(int)

    x, y = numbers()
    model = Cautious(n_estimators=6, n_jobs=1).fit(x, y)
    loaded, inputs = opened(model, x, y)
    assert loaded.trees is not None and "code of its own" in loaded.notes[0]
    assert_judged_as_predicted(loaded, inputs, model.predict(x))


@pytest.mark.parametrize(("classes", "special"), [(2, None), (3, np.nan)])
def test_gblinear_gets_its_gradient(classes, special):
    x, y = numbers(classes, special=special)
    linear = xgboost.XGBClassifier(booster="gblinear", n_estimators=5, n_jobs=1)
    model = make_pipeline(StandardScaler(), linear).fit(x, y)
    loaded, inputs = opened(model, x, y)
    scores = loaded.judged.translation(inputs)
    expected = torch.tensor(margins(linear, model[0].transform(x)))
    torch.testing.assert_close(scores.diff()[:, 0] if classes == 2 else scores, expected)
    assert loaded.searched is None  # which would certify it


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: lgb(linear_tree=True), "its leaves hold linear models"),
        (lambda: make_pipeline(PCA(), xgb()), "mixes features"),
    ],
)
def test_what_cannot_be_opened_is_queried_with_the_cause(make, cause):
    x, y = numbers()
    model = make().fit(x, y)
    loaded, inputs = opened(model, x, y)
    assert loaded.trees is None
    assert cause in loaded.notes[0] and "queries attack it" in loaded.notes[1]
    assert_judged_as_predicted(loaded, inputs, model.predict(x))


def test_trees_that_are_misread_are_not_used(monkeypatch):
    from bench_plugins.loaders.boosted import lightgbm_model

    monkeypatch.setattr(lightgbm_model, "_DEFAULT_LEFT", 0)
    x, y = numbers(special=np.nan)
    x[:, 0] *= -1
    loaded, _ = opened(lgb().fit(x, y), x, y)
    assert loaded.trees is None and "do not add up" in loaded.notes[0]


def test_the_users_model_keeps_its_threads():
    x, y = numbers()
    model = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(x, y)
    loaded, _ = opened(model.set_params(n_jobs=8), x, y)
    assert (model.n_jobs, loaded.judged.estimator.n_jobs) == (8, 1)
