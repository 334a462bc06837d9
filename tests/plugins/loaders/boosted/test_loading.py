"""Boosters and their files answer as their library does, and what is no classifier is refused."""

import json
import sys

import numpy as np
import pytest
from boosted_models import assert_adds_up, lgb, lightgbm, numbers, opened, people, xgb, xgboost
from scipy.sparse import csr_matrix
from sklearn.tree import DecisionTreeClassifier

import bench
from bench_plugins.loaders.boosted import LIGHTGBM, XGBOOST

QUIET = {"verbose": -1, "num_threads": 1}


def answers(loaded, inputs):
    return loaded.judged(inputs).argmax(1).tolist()


@pytest.mark.parametrize("name", ["model.json", "model.ubj", "model.txt", None])
def test_an_xgboost_booster_or_file_answers_as_the_wrapper(name, tmp_path):
    frame, y = people()
    model = xgb(enable_categorical=True).fit(frame, y)
    source = model.get_booster()
    if name:
        source = str(tmp_path / name)
        (tmp_path / name).write_bytes(model.get_booster().save_raw(name[6:].replace("txt", "json")))
    loaded, inputs = opened(source, frame.astype({"main job": object}), y, features={})
    assert_adds_up(loaded, inputs, model.predict(frame, output_margin=True))
    assert answers(loaded, inputs) == model.predict(frame).tolist()
    assert loaded.name == ("model" if name else "XGBoost")


@pytest.mark.parametrize("newline", ["\n", "\r\n", None])
def test_a_lightgbm_booster_or_file_answers_as_the_wrapper(newline, tmp_path):
    frame, y = people()
    model = lgb().fit(frame, y)
    source = model.booster_
    if newline:
        source = str(tmp_path / "model.txt")
        (tmp_path / "model.txt").write_text(model.booster_.model_to_string(), newline=newline)
    loaded, inputs = opened(source, frame.astype({"main job": object}), y, features={})
    assert_adds_up(loaded, inputs, model.predict(frame, raw_score=True))
    assert answers(loaded, inputs) == model.predict(frame).tolist()


@pytest.mark.parametrize(
    ("params", "decide"),
    [
        ({"objective": "binary:logitraw"}, lambda out: out > 0),
        ({"objective": "binary:hinge"}, lambda out: out),
        ({"objective": "multi:softmax", "num_class": 3}, lambda out: out),
        ({"objective": "multi:softprob", "num_class": 2}, lambda out: out.argmax(1)),
        ({"objective": "binary:logistic", "booster": "gblinear"}, lambda out: out > 0.5),
    ],
)
def test_a_booster_answers_with_the_likeliest_class(params, decide):
    x, y = numbers(params.get("num_class", 2))
    booster = xgboost.train(params | {"nthread": 1}, data := xgboost.DMatrix(x, y), 4)
    loaded, inputs = opened(booster, x, y)
    assert answers(loaded, inputs) == decide(booster.predict(data)).tolist()
    assert "queries" not in " ".join(loaded.notes)


def test_after_early_stopping_each_source_uses_the_rounds_of_its_own_predict(tmp_path):
    x, y = numbers()
    noisy = np.where(np.arange(len(y)) % 4, y, 1 - y)
    model = xgb(n_estimators=30, early_stopping_rounds=3)
    model.fit(x, y, eval_set=[(x, noisy)], verbose=False)
    booster, files = model.get_booster(), [str(tmp_path / f"{n}.json") for n in "ab"]
    model.save_model(files[0])
    booster.save_model(files[1])
    best = model.predict(x, output_margin=True)
    every = booster.inplace_predict(x, predict_type="margin")
    assert np.abs(best - every).max() > 0.1
    for source, params, expected, note in [
        (model, {}, best, "Trees"),
        (files[0], {}, best, "the best"),
        (files[0], {"rounds": "all"}, every, "all its"),
        (booster, {}, every, "all its"),
        (files[1], {}, every, "all its"),
        (booster, {"rounds": "best"}, best, "the best"),
    ]:
        loaded, inputs = opened(source, x, y, **params)
        assert_adds_up(loaded, inputs, expected)
        assert note in loaded.notes[-1]


def test_a_lightgbm_booster_stops_at_its_best_iteration():
    x, y = numbers()
    booster = lightgbm.train({"objective": "binary"} | QUIET, lightgbm.Dataset(x, y), 6)
    booster.best_iteration = 2
    assert_adds_up(*opened(booster, x, y), booster.predict(x, raw_score=True, num_iteration=2))


def test_a_booster_is_told_which_number_is_missing():
    x, y = numbers(special=0.0)
    model = xgb(missing=0.0).fit(x, y)
    loaded, inputs = opened(model.get_booster(), x, y, missing=0)
    assert_adds_up(loaded, inputs, model.predict(x, output_margin=True))
    assert "takes 0 as missing" in loaded.notes[0]


@pytest.mark.parametrize("make", [xgb, lgb])
def test_the_digest_follows_the_trees_alone(make):
    x, y = numbers()
    models = [make(n_estimators=count).fit(x, y) for count in (2, 2, 3)]
    boosters = [m.get_booster() if make is xgb else m.booster_ for m in models]
    for sources in (models, boosters):
        first, same, other = (opened(source, x, y)[0].digest for source in sources)
        assert first == same != other


def squared(y, margins):
    return margins - y, np.ones_like(y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x, y: xgboost.XGBRegressor(n_estimators=1).fit(x, y), "XGBRegressor is not a"),
        (lambda x, y: xgboost.XGBRanker(n_estimators=1).fit(x, y, qid=0 * y), "XGBRanker is not a"),
        (lambda x, y: lightgbm.LGBMRegressor(n_estimators=1, **QUIET).fit(x, y), "LGBMRegressor"),
        (lambda x, y: xgboost.train({}, xgboost.DMatrix(x, y), 1), "regressor.*reg:squarederror"),
        (
            lambda x, y: lightgbm.train(
                {"objective": "lambdarank"} | QUIET, lightgbm.Dataset(x, y, group=[len(y)]), 1
            ),
            "ranker.*lambdarank",
        ),
        (lambda x, y: lgb(objective=squared).fit(x, y), "objective of your own"),
        (lambda x, y: lgb(objective=squared).fit(x, y).booster_, "objective of your own"),
        (lambda x, y: xgb(), "not fitted"),
        (lambda x, y: lgb(), "not fitted"),
        (lambda x, y: xgb().fit(x[:, :2], y).get_booster(), "fitted on 2 features"),
    ],
)
def test_what_is_no_classifier_of_the_data_is_refused_by_name(make, message):
    x, y = numbers()
    with pytest.raises(bench.BenchError, match=message):
        bench.evaluate(make(x, y), x, y, bounds=(-1, 1), eps=0.1, quiet=True)


def test_files_that_cannot_predict_are_refused_with_the_cause(tmp_path):
    x, y = numbers()
    ours, theirs = xgb().fit(x, y).get_booster(), lgb().fit(x, y).booster_
    ours.dump_model(tmp_path / "dump.json", dump_format="json")
    (tmp_path / "light.json").write_text(json.dumps(theirs.dump_model()))
    (tmp_path / "short.txt").write_text(theirs.model_to_string()[:900])
    (tmp_path / "short.json").write_bytes(ours.save_raw("json")[:900])
    for name, message in [
        ("dump.json", "save_model"),
        ("light.json", "save_model"),
        ("short.txt", "cut short"),
        ("short.json", "not a whole XGBoost model"),
        ("absent.json", "There is no file"),
    ]:
        with pytest.raises(bench.BenchError, match=message):
            bench.evaluate(str(tmp_path / name), x, y, bounds=(-1, 1), eps=0.1, quiet=True)
    (other := tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    assert not XGBOOST.accepts(str(other)) and not LIGHTGBM.accepts(str(other))


def test_categories_whose_codes_are_unknown_are_asked_for():
    frame, y = people()
    frame["main job"] = frame["main job"].cat.rename_categories({"smith": "Bäcker"})
    model = xgb(enable_categorical=True).fit(frame, y)
    with pytest.raises(bench.BenchError, match="which code each category of main job has"):
        opened(model, frame.astype({"main job": object}), y, features={})


def test_a_frame_of_categories_needs_features():
    frame, y = people()
    frame = frame.drop(columns="main job").dropna()
    model = lgb().fit(frame, y := y[frame.index])
    with pytest.raises(bench.BenchError, match="'zone' as categories"):
        bench.evaluate(model, frame.astype(float), y, bounds=(0, 70), eps=0.1, quiet=True)


def test_other_models_load_without_either_library(monkeypatch):
    for name in list(sys.modules):
        if name.startswith(("xgboost", "lightgbm")) or name.endswith(("boost_model", "gbm_model")):
            monkeypatch.setitem(sys.modules, name, None)  # which fails any import of it
    x, y = numbers()
    assert opened(DecisionTreeClassifier(max_depth=2).fit(x, y), x, y)[0].trees is not None


def test_a_sparse_matrix_is_refused_with_the_way_that_keeps_its_answers():
    x, y = numbers(special=0.0)
    model = xgb().fit(matrix := csr_matrix(x), y)
    with pytest.raises(bench.BenchError, match=r"sparse matrix.*xgboost\.missing=0"):
        bench.evaluate(model, matrix, y, bounds=(-1, 1), eps=0.1, quiet=True)
    assert answers(*opened(model.get_booster(), x, y, missing=0)) == model.predict(matrix).tolist()
