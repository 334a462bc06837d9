"""Fitted trees, as a user runs them. Brute force knows only the library's `predict`."""

import json
from itertools import pairwise, permutations, product

import numpy as np
import pandas as pd
import pytest
import torch
from boosted_models import lgb, opened, xgb
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import bench
from bench.threat.criterion import Criterion
from bench_plugins.loaders.scikit import search_scores

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:X does not have valid feature")]

LEVELS = 9
EVERY = np.array(list(product(range(LEVELS), repeat=3))) / (LEVELS - 1)
ORDERS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}
QUIET = {"quiet": True, "budget": "quick"}


def forest(count=6, **more):
    """An even number of pure trees, whose votes often tie."""
    return ensemble.RandomForestClassifier(count, random_state=0, **more)


def fitted(model, classes=2, seed=0):
    """On noisy labels. 0 classes stands for three labels that do not exclude each other."""
    random = np.random.default_rng(seed)
    x = random.choice(EVERY, 150)
    scores = (x - 0.5) @ random.normal(size=(3, 3)) + random.normal(0, 0.2, (len(x), 3))
    return model.fit(x, scores[:, :classes].argmax(1) if classes else (scores > 0).astype(int))


def scaled(model):
    return make_pipeline(preprocessing.StandardScaler(), model)


def boosting(**more):
    return ensemble.GradientBoostingClassifier(n_estimators=6, learning_rate=0.5, **more)


def threshold(model, limit, **more):
    return FixedThresholdClassifier(model, threshold=limit, **more)


def calibrated(model, method):
    return CalibratedClassifierCV(model, method=method, cv=2, ensemble=False)


EXACT = {
    "forest": (forest, 2),
    "forest of three classes": (lambda: scaled(forest(4)), 3),
    "weighted forest": (lambda: forest(4, class_weight="balanced", max_depth=4), 3),
    "forest of labels": (lambda: forest(4), 0),
    "forest for each label": (lambda: MultiOutputClassifier(forest(4)), 0),
    "extra trees": (lambda: scaled(ensemble.ExtraTreesClassifier(4, random_state=0)), 2),
    "adaboost": (lambda: ensemble.AdaBoostClassifier(n_estimators=8, random_state=0), 3),
    "boosting": (boosting, 3),
    "binned": (lambda: ensemble.HistGradientBoostingClassifier(max_iter=6, learning_rate=0.5), 2),
    "one against the rest": (lambda: OneVsRestClassifier(boosting()), 3),
    "xgboost": (lambda: scaled(xgb()), 3),
    "xgboost of labels": (xgb, 0),
    "lightgbm": (lambda: lgb(zero_as_missing=True), 2),
    "a threshold that votes can meet": (lambda: threshold(forest(4), 0.75), 2),
    "a threshold for the first class": (lambda: threshold(forest(4), 0.25, pos_label=0), 2),
    "a threshold on xgboost": (lambda: threshold(xgb(), 0.7), 2),
    "a threshold on adaboost": (lambda: threshold(ensemble.AdaBoostClassifier(), 0.55), 2),
    "an exponential loss": (lambda: threshold(boosting(loss="exponential"), 0.3), 2),
    "sigmoid calibration": (lambda: calibrated(lgb(), "sigmoid"), 2),
    "isotonic calibration": (lambda: calibrated(forest(), "isotonic"), 2),
}


def nearest_by_brute_force(model, x, norm, every=EVERY):
    answers = model.predict(every).reshape(len(every), -1)
    nearest = []
    for row, own in zip(x, model.predict(x), strict=True):
        wrong = every[(answers != own).any(1)]
        nearest.append(np.linalg.norm(wrong - row, ORDERS[norm], axis=1).min(initial=np.inf))
    return np.array(nearest)


@pytest.mark.parametrize("name", EXACT)
def test_the_program_alone_equals_brute_force_ties_included(name, seed=0):
    make, classes = EXACT[name]
    model, x = fitted(make(), classes, seed), EVERY[seed + 7 :: 97]
    loaded, inputs = opened(model, EVERY, model.predict(EVERY), bounds=(0, 1))
    inputs = inputs[seed + 7 :: 97]
    y = loaded.judged.predicted(inputs).long()
    labels = Criterion(tuple("abc"[: y.shape[1]]), range(y.shape[1]), classes > 0)
    for norm in ORDERS:
        nearest = torch.tensor(nearest_by_brute_force(model, x, norm)).float()
        short = nearest - (1 if norm == "l0" else 1e-4)
        ball = bench.Ball.of(norm, 1, bench.Domain(levels=LEVELS))
        for radii, holds in ((short, True), (nearest, False)):
            ask = lambda points, _: loaded.judged(points)  # noqa: E731
            found = bench.solve_trees(
                loaded.trees, ask, inputs, y, labels, ball.within(radii), 4000
            )
            evaded = labels.wrongness(loaded.judged(found.proposals), y) >= 0
            assert found.certified.tolist() == (~evaded).tolist() == [holds] * len(x)


CORNERS = np.array(list(product([0.25, 0.75], repeat=2)))


def is_certified_at_every_corner(model, corner):
    x = CORNERS[[corner]]
    given = {"norm": "linf", "eps": 0.6, "attack": "worst-case", **QUIET}
    samples = bench.evaluate(model, x, model.predict(x), **given).samples
    return bool(samples["certified_to"].notna().all())


def softmax_of_stumps(*leaves):
    """XGBoost with these two margins for each class. The third tests the second input."""
    model = xgb(n_estimators=1, max_depth=1, base_score=0.0)
    model.fit(CORNERS.repeat(20, 0), np.repeat([0, 0, 1, 2], 20))
    saved = json.loads(model.get_booster().save_raw("json"))
    trees = saved["learner"]["gradient_booster"]["model"]["trees"]
    for tree, column, margins in zip(trees, (0, 0, 1), leaves, strict=True):
        tree["split_indices"][0], tree["split_conditions"] = column, [0.5, *map(float, margins)]
    model.get_booster().load_model(bytearray(json.dumps(saved), "ascii"))
    return model


def test_a_tie_in_a_softmax_that_a_third_class_decides_is_not_certified():
    above = np.nextafter(np.float32(0.75), np.float32(1))
    thirds = np.linspace(-2, 0, 50, dtype=np.float32)
    tried = (softmax_of_stumps((2, 0.75), (0, above), pair) for pair in pairwise(thirds))
    model = next(one for one in tried if one.predict(CORNERS).tolist() == [0, 0, 0, 1])
    assert not is_certified_at_every_corner(model, 0)
    assert is_certified_at_every_corner(softmax_of_stumps((2, 0.75), (0, 0.75), (-2, -1)), 0)


def forest_of_stumps(*leaves, **more):
    """Each has these two leaves' shares, and tests the next input."""
    model = forest(len(leaves), max_depth=1, bootstrap=False, **more).fit(CORNERS, [0, 0, 1, 1])
    for at, (member, shares) in enumerate(zip(model.estimators_, leaves, strict=True)):
        member.tree_.feature[0], member.tree_.threshold[0] = at % 2, 0.5
        member.tree_.value[1:, 0] = shares
    return model


def test_a_tie_that_the_order_of_threads_decides_is_not_certified():
    orders = permutations(np.array([[2, 8], [6, 4], [7, 3]]) / 10)
    by_answer = {(sum(order) / 3).argmax(): order for order in orders}
    assert len(by_answer) == 2
    leaves = [([1, 0], its) for its in by_answer[0]]
    assert is_certified_at_every_corner(forest_of_stumps(*leaves), 0)
    assert not is_certified_at_every_corner(forest_of_stumps(*leaves, n_jobs=2), 0)
    votes = forest_of_stumps(([1, 0], [0, 1]), ([1, 0], [1, 0]), n_jobs=2)
    assert is_certified_at_every_corner(votes, 0)


@pytest.mark.parametrize("wrapper", [MultiOutputClassifier, OneVsRestClassifier, None])
def test_a_leaf_within_rounding_of_a_half_is_no_tie(wrapper):
    """Weights make such leaves: 0.1 + 0.2 against 0.3."""
    model = DecisionTreeClassifier(max_depth=1)
    model = (wrapper(model) if wrapper else model).fit(CORNERS, [[0, 0], [0, 1], [1, 0], [1, 1]])
    over = np.nextafter(0.5, 1)
    if wrapper:
        model.estimators_[0].tree_.value[1:, 0] = [0.5, 0.5], [1 - over, over]
        model.estimators_[1].tree_.value[1:, 0] = 1, 0
    else:
        model.tree_.value[1:, 0] = [0.5, 0.5], [np.nextafter(0.5, 0), 0.5]
        model.tree_.value[1:, 1] = 1, 0
    assert model.predict(CORNERS[[0, 3]]).tolist() == [[0, 0], [1, 0]]
    assert not is_certified_at_every_corner(model, 0)


def imputer_after_a_root():
    root = preprocessing.FunctionTransformer(np.sqrt), ["amount"]
    return make_column_transformer(root), SimpleImputer()


def quantiles_of_a_sparse_matrix():
    encoder = preprocessing.OneHotEncoder(), ["job"]
    columns = make_column_transformer(encoder, remainder="passthrough", sparse_threshold=1)
    return columns, preprocessing.QuantileTransformer(n_quantiles=9, output_distribution="normal")


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("steps", "lowest"), [(imputer_after_a_root, -1), (quantiles_of_a_sparse_matrix, 0)]
)
def test_steps_that_keep_the_order_alone_but_not_together_leave_a_doubt(steps, lowest):
    """Both move the lowest amount to the middle. Random probes miss the small ones above it."""
    amounts = [lowest, 1, 2, 3, *range(10, 20), 10**6]
    frame = pd.DataFrame(product(amounts, "abc"), columns=["amount", "job"])
    y = frame["amount"].between(1, 3)
    model = make_pipeline(*steps(), DecisionTreeClassifier(max_depth=1)).fit(frame, y)
    assert (model.predict(frame) == y).all()
    loaded, x = opened(model, frame, y, features={})
    assert (loaded.trees.scores(x).argmax(1).numpy() != y).any() and loaded.trees.doubt


def codes(result):
    return {diagnostic.code for diagnostic in result.diagnostics}


def certified_cell(result, defense="none"):
    summary = result.summary
    return summary[(summary["attack"] == "certified") & (summary["defense"] == defense)].iloc[0]


@pytest.mark.parametrize("norm", ["l2", "l0"])
def test_minimal_finds_exact_distances_between_real_thresholds(norm):
    model, x = fitted(forest(), 3), EVERY[5::61]
    splits = np.arange(1, 16, dtype=np.float32) / 16
    values = np.unique([*EVERY[:, 2], *splits, *np.nextafter(splits, np.float32(1))])
    exact = nearest_by_brute_force(model, x, norm, np.array(list(product(values, repeat=3))))
    result = bench.evaluate(
        model, x, model.predict(x), norm=norm, attack="minimal", certify=True, **QUIET
    )
    found = result.samples
    assert found["evaded_at"].to_numpy() == pytest.approx(exact, rel=3e-4, abs=2e-6)
    below = exact - (norm == "l0")
    assert found["certified_to"].fillna(0).to_numpy() == pytest.approx(below, rel=6e-4, abs=4e-6)
    assert not codes(result)


def test_the_warning_stays_only_for_rows_with_an_open_sample():
    model, x = fitted(forest(30)), EVERY[::7]
    given, threat = (model, x, model.predict(x)), {"norm": "linf", "eps": 0.1, "x_val": x}
    threat |= {"y_val": model.predict(x), **QUIET}
    decided = bench.evaluate(*given, attack="worst-case", defense="none,confidence", **threat)
    (warning,) = decided.diagnostics
    assert warning.code == "zero-gradients" and [row[1] for row in warning.rows] == ["confidence"]
    assert len(decided.manifest.certifiable) == 2
    own = decided.samples[decided.samples["defense"] == "none"]
    assert (own["evaded_at"].isna() == (own["certified_to"] == 0.1)).all()

    assert "zero-gradients" in codes(bench.evaluate(*given, attack="square", **threat))
    certified = bench.evaluate(*given, attack="square", certify=True, **threat)
    assert certified_cell(certified)["accuracy"] == pytest.approx(
        100 * own["evaded_at"].isna().mean()
    )
    assert not codes(certified)
    little = {"trees": {"effort": 1e-3}}
    starved = bench.evaluate(*given, attack="square", certify=True, params=little, **threat)
    assert certified_cell(starved)["accuracy"] == 0 and "zero-gradients" in codes(starved)


def test_a_pipeline_on_a_table_equals_brute_force_under_its_relations():
    every = pd.DataFrame(
        product([*range(7), np.nan], ["clerk", "cook", "nurse", "smith"], range(0, 45, 5)),
        columns=["loans", "job", "hours"],
    )
    every = every[(every["job"] != "cook") | (every["hours"] >= 20)].reset_index(drop=True)
    score = every["loans"].fillna(5) + every["hours"] / 8 + 2 * (every["job"] == "cook")
    steps = make_column_transformer(
        (preprocessing.OneHotEncoder(), ["job"]),
        (scaled(SimpleImputer(add_indicator=True)), ["loans", "hours"]),
    )
    model = make_pipeline(steps, forest()).fit(every[::2], score[::2] > 7)
    features = {
        "relations": ["job == cook -> hours >= 20"],
        "features": {
            "loans": {"kind": "integer", "may": "rise", "bounds": [0, 6]},
            "hours": {"kind": "integer", "bounds": [0, 40]},
        },
    }
    x = every[::13]
    finer = (
        every.drop(columns="hours")
        .drop_duplicates()
        .merge(pd.Series(range(41), name="hours"), how="cross")
    )
    finer = finer[(finer["job"] != "cook") | (finer["hours"] >= 20)]
    answers, exact = model.predict(finer), []
    for row, own in zip(x.itertuples(), model.predict(x), strict=True):
        rise = (finer["loans"] - row.loans).fillna(0)
        possible = (rise >= 0) & (finer["loans"].isna() == np.isnan(row.loans)) & (answers != own)
        far = rise / 6 + (finer["job"] != row.job) + (finer["hours"] - row.hours).abs() / 40
        exact.append(far[possible].min())
    result = bench.evaluate(
        model, x, model.predict(x), features=features, norm="l1", attack="minimal", **QUIET
    )
    assert result.samples["evaded_at"].to_numpy() == pytest.approx(exact, rel=1e-5, nan_ok=True)
    assert max(exact) > 1 and not codes(result)


class Hole(ensemble.RandomForestClassifier):
    def predict(self, x):
        return super().predict(x) ^ (np.abs(np.asarray(x)[:, 0] - 0.3) < 1e-6)


class HoledTree(DecisionTreeClassifier):
    def predict_proba(self, x, check_input=True):
        shares = super().predict_proba(x, check_input)
        return np.where(np.abs(x[:, :1] - 0.3) < 1e-6, 1 - shares, shares)


def with_a_holed_member():
    model = fitted(forest(1))
    model.estimators_[0].__class__ = HoledTree
    return model


def behind(step, model=None):
    return fitted(make_pipeline(step, model or forest()))


def pocket(x):
    return x + (np.abs(x - 0.3) < 1e-6)


DOUBTFUL = {
    "its own predict": (lambda: fitted(Hole(4)), "code of its own"),
    "a member's own predict": (with_a_holed_member, "code of its own"),
    "a pocket in a step": (lambda: behind(preprocessing.FunctionTransformer(pocket)), "the order"),
    "a number that is imputed": (lambda: behind(SimpleImputer(missing_values=0.3)), "the order"),
    "a first guess": (lambda: fitted(boosting(init=LogisticRegression())), "LogisticRegression"),
    "a random first guess": (
        lambda: fitted(boosting(init=DummyClassifier(strategy="stratified"))),
        "DummyClassifier",
    ),
    "an average": (lambda: fitted(CalibratedClassifierCV(forest(), cv=2)), "no sum of leaves"),
    "sigmoids that tie": (lambda: fitted(OneVsRestClassifier(xgb()), 3), "no sum of leaves"),
    "another link": (lambda: fitted(lgb(objective="multiclassova"), 3), "may pass over"),
    "an early stop": (lambda: fitted(lgb(pred_early_stop=True)), "may pass over"),
    "a threshold at 1": (lambda: fitted(threshold(xgb(), 1 - 1e-8)), "rounding"),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_trees_that_may_not_be_the_model_only_steer(name):
    make, cause = DOUBTFUL[name]
    model = make()
    loaded, _ = opened(model, EVERY, np.arange(len(EVERY)) % len(model.classes_), bounds=(0, 1))
    assert cause in loaded.trees.doubt


def test_such_a_model_is_not_certified_and_keeps_its_warning():
    model, x = behind(preprocessing.FunctionTransformer(pocket)), EVERY[::50]
    given = {"eps": 0.1, "attack": "worst-case", **QUIET}
    assert bench.evaluate(model, x, model.predict(x), **given).manifest.certifiable == []
    result = bench.evaluate(model, x, model.predict(x), certify=True, **given)
    assert result.samples["certified_to"].isna().all() and "zero-gradients" in codes(result)
    assert certified_cell(result)["note"] == (
        "its step FunctionTransformer is not known to keep the order of each feature's values"
    )


@pytest.mark.parametrize("inside", [False, True])
def test_numbers_that_an_encoder_reads_are_not_taken_to_be_in_order(inside):
    """Among thousands of codes, probes would not meet the one that is known."""
    frame = pd.DataFrame({"code": [0, 9999] * 20, "size": np.arange(40.0)})
    if inside:
        model = ensemble.HistGradientBoostingClassifier(max_iter=2, categorical_features=["code"])
    else:
        encoder = preprocessing.OneHotEncoder(handle_unknown="ignore"), ["code"]
        model = make_pipeline(make_column_transformer(encoder, remainder="passthrough"), forest())
    model.fit(frame, y := frame["code"] > 0)
    assert not opened(model, frame, y, features={})[0].trees.doubt
    trees = opened(model, frame, y, features={"features": {"code": {"kind": "integer"}}})[0].trees
    assert trees is None or "as categories" in trees.doubt


def test_a_run_does_not_resume_with_other_trees_behind_the_same_model(tmp_path, monkeypatch):
    model, x = fitted(forest()), EVERY[::200]
    given = {"eps": 0.05, "attack": "worst-case", "out": tmp_path, **QUIET}
    assert bench.evaluate(model, x, model.predict(x), **given).samples["certified_to"].any()
    merged = search_scores.merged
    monkeypatch.setattr(search_scores, "merged", lambda parts: merged([*parts, *parts]))
    with pytest.raises(bench.BenchError, match="overwrite"):
        bench.evaluate(model, x, model.predict(x), **given)


def test_labels_that_are_read_as_classes_are_not_certified():
    model, x = fitted(MultiOutputClassifier(forest(4)), 0), EVERY[::50]
    given = {"eps": 0.05, "attack": "square", "certify": True, "exclusive": True}
    result = bench.evaluate(model, x, np.eye(3, dtype=int)[x.argmax(1)], **given, **QUIET)
    assert "--exclusive compares" in certified_cell(result)["note"]


def test_against_a_threshold_on_confidence_the_surest_wrong_answer_is_found():
    model, x = fitted(forest(30)), EVERY[::9]
    y = model.predict(x)
    given = {"norm": "l1", "eps": 0.5, "levels": LEVELS, "x_val": x, "y_val": y}
    result = bench.evaluate(
        model, x, y, defense="confidence", attack="worst-case", **given, **QUIET
    )
    answers = result.systems["RandomForestClassifier", "confidence"](torch.tensor(EVERY).float())
    evading = (answers.scores.argmax(1).numpy() != y[:, None]) & (answers.margin <= 0).numpy()
    within = np.abs(EVERY - x[:, None]).sum(2) <= 0.5
    own = result.samples[result.samples["defense"] == "confidence"]
    counts = (own["clean"] == "correct").to_numpy()
    exact = (evading & within).any(1)[counts]
    assert own["evaded_at"].notna()[counts].tolist() == exact.tolist() and 0 < exact.mean() < 1


def test_a_defence_that_wraps_the_trees_gets_no_certificate_from_them():
    model, x = fitted(forest()), EVERY[::20]
    y = model.predict(x)
    given = {"eps": 0.05, "attack": "worst-case", "certify": True, "x_val": x, "y_val": y}
    result = bench.evaluate(model, x, y, defense="none,squeezing", **given, **QUIET)
    proved = result.samples.groupby("defense")["certified_to"].count()
    assert proved["none"] > 20 and proved["squeezing"] == 0
    assert "certified only alone" in certified_cell(result, "squeezing")["note"]
