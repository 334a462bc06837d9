import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from estimators import loaded_for, scaled, unit_data
from forests import exact_distances, thresholds_of
from plugin_command import bench_command
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import bench
from bench.data.user_data import dataset_from_arrays

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"attack": "worst-case", "budget": "quick", "quiet": True}


def data(classes=3, features=4, seed=0, samples=200):
    return unit_data(classes, features, samples, seed, flipped=0.1)


def loaded(model, dataset=None):
    return loaded_for(model, dataset or dataset_from_arrays(*data()))


def anywhere(count=1000):
    return torch.rand(count, 4, generator=torch.Generator().manual_seed(1))


def leaf_sums(trees, x):
    *_, leaves = trees.paths(x)
    return trees.value[leaves].sum(1).numpy()


def forest(trees=4, **more):
    return ensemble.RandomForestClassifier(trees, **{"random_state": 0} | more)


SMOOTH = {
    "logistic": lambda: make_pipeline(PCA(3), scaled(linear_model.LogisticRegression())),
    "ridge": lambda: GridSearchCV(linear_model.RidgeClassifier(), {"alpha": [1, 2]}, cv=2),
    "mlp": lambda: scaled(MLPClassifier((8, 8), "tanh", max_iter=20, random_state=0)),
    "rbf": lambda: scaled(svm.SVC(C=100)),
    "poly": lambda: svm.NuSVC(kernel="poly", degree=2, coef0=1),
    "linear": lambda: svm.SVC(kernel="linear"),
    "one against the rest": lambda: OneVsRestClassifier(svm.SVC(kernel="sigmoid", gamma=0.5)),
}
TREES = {
    "forest": forest,
    "extra": lambda: scaled(ensemble.ExtraTreesClassifier(3, random_state=0)),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=4, init="zero"),
    "binned": lambda: make_pipeline(
        preprocessing.FunctionTransformer(lambda x: -np.log1p(x)),
        ensemble.HistGradientBoostingClassifier(max_iter=4),
    ),
    "ada": lambda: ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
}
OTHERS = {
    "neighbours": lambda: KNeighborsClassifier(4),
    "mixed features": lambda: make_pipeline(PCA(3), forest()),
    "curved": lambda: make_pipeline(
        preprocessing.Normalizer(), svm.SVC(decision_function_shape="ovo")
    ),
}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", [*SMOOTH, *TREES, *OTHERS])
def test_the_judged_answer_is_predicts_even_in_ties_and_cyclic_votes(name, classes):
    model, x = (SMOOTH | TREES | OTHERS)[name]().fit(*data(classes)), anywhere()
    ours, given = loaded(model), x.double().numpy()
    top = ours.judged(x).topk(2)
    assert (top.indices[:, 0].numpy() == model.predict(given)).all()
    assert (top.values[:, 0] > top.values[:, 1]).all()
    assert (ours.trees is not None, ours.judged.translation is not None) == (
        name in TREES,
        name in SMOOTH,
    )
    assert ("queries attack it" in " ".join(ours.notes)) == (name in OTHERS)
    if name in OTHERS:
        return
    steering = leaf_sums(ours.trees, x) if name in TREES else ours.judged.translation(x).numpy()
    if name in ("forest", "extra"):
        assert steering == pytest.approx(model.predict_proba(given), abs=1e-5)
    elif name == "mlp":
        assert torch.tensor(steering).softmax(1) == pytest.approx(
            model.predict_proba(given), abs=1e-5
        )
    elif name == "ada" or (name in ("rbf", "poly", "linear") and classes > 2):
        clear = steering.max(1) > 0  # a cycle of duels has no such class
        assert (steering.argmax(1) == model.predict(given))[clear].all() and clear.mean() > 0.8
    else:
        gap = (np.diff(steering)[:, 0] if classes == 2 else steering) - model.decision_function(
            given
        )
        assert gap == pytest.approx(gap[:1].repeat(len(x), 0) * (name == "binned"), abs=2e-3)


@pytest.mark.parametrize(
    "make", [forest, SMOOTH["mlp"], SMOOTH["one against the rest"], OTHERS["neighbours"]]
)
def test_several_labels_are_judged_as_predicted(make):
    x, at = data()[0], anywhere()
    model = make().fit(x, (x[:, :3] > 0.5).astype(int))
    assert ((loaded(model).judged(at) > 0).numpy() == model.predict(at.double().numpy())).all()


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_logistic_regression_meets_its_closed_form(norm, dual):
    x, y = data(2, samples=100)
    model = scaled(linear_model.LogisticRegression()).fit(x, y)
    weights = model[-1].coef_[0] / model[0].scale_
    exact = (model.decision_function(x) * (2 * y - 1)).clip(0) / np.linalg.norm(weights, dual)
    settings = QUICK | {"norm": norm, "eps": 0.1, "bounds": (-2, 3)}
    result = bench.evaluate(model, x, y, certify=True, **settings)
    assert (result.samples["evaded_at"].isna() == (exact > 0.1)).all()
    figures = result.summary.query("eps == 0.1").set_index("attack")["accuracy"]
    assert (
        figures["worst-case"] == figures["certified"] == pytest.approx(100 * (exact > 0.1).mean())
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("norm", "order", "eps", "attack"),
    [
        ("linf", np.inf, 0.08, "worst-case"),
        ("l2", 2, 0.08, "worst-case"),
        ("l1", 1, 0.1, "adaptive"),
    ],
)
def test_a_small_forest_meets_brute_force(norm, order, eps, attack):
    x, y = data(features=3, seed=3, samples=100)
    model = forest(6, max_depth=4).fit(x, y)
    exact = exact_distances(model.predict, thresholds_of(model.estimators_, 3), x, y, order)
    settings = QUICK | {"attack": attack, "norm": norm, "eps": eps}
    result = bench.evaluate(model, x, y, keep_adversarial=True, **settings)
    assert 5 < (exact > eps).sum() == result.samples["evaded_at"].isna().sum() < 80
    found = result.examples
    for precision in (np.float32, np.float64):
        assert (model.predict(np.stack(found["x"]).astype(precision)) != y[found["index"]]).all()


@pytest.mark.slow
def test_a_threshold_that_is_itself_a_level_keeps_its_side():
    x = np.array([[1, 0], [3, 0]] * 4) / 4
    model = forest(1, bootstrap=False).fit(x, [0, 1] * 4)
    settings = QUICK | {"attack": "minimal", "norm": "linf", "levels": 5}
    found = bench.evaluate(model, x[:2], [0, 1], **settings).samples["evaded_at"]
    assert found.tolist() == pytest.approx([0.5, 0.25])


@pytest.mark.slow
@pytest.mark.parametrize(
    "encoder", [preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, None]
)
def test_trees_on_a_table_are_read_through_its_encoder_and_meet_brute_force(encoder):
    rows = pd.MultiIndex.from_product([list("abcde"), range(11), range(-2, 4)])
    rows = rows.to_frame(index=False, name=["job", "loans", "kids"])
    wealth = rows["job"].isin(["a", "d"]) * 3 + rows["loans"] / 2 - rows["kids"].abs()
    model = ensemble.HistGradientBoostingClassifier(max_iter=5, categorical_features=["job"])
    if encoder:
        steps = (encoder(), ["job"]), (preprocessing.StandardScaler(), ["kids", "loans"])
        model = make_pipeline(make_column_transformer(*steps), forest())
    answers = model.fit(rows, np.where(wealth > 2, "yes", "no")).predict(rows)
    features = {"features": {"loans": {"kind": "integer", "bounds": [0, 10], "may": "rise"}}}
    features["features"]["kids"] = {"kind": "integer"}
    x, y = rows[["kids", "job", "loans"]][::13], answers[::13]
    dataset = bench.dataset_from_frames(x, y, features=features)
    sums = leaf_sums(loaded(model, dataset).trees, dataset.test.inputs())
    assert (
        np.corrcoef(np.diff(sums)[:, 0], model.predict_proba(x[rows.columns])[:, 1])[0, 1] > 0.999
    )
    if encoder is not preprocessing.OrdinalEncoder:
        return
    exact = []
    for row, label in zip(x.itertuples(), y, strict=True):
        far = (
            (rows.job != row.job) + (rows.loans - row.loans) / 10 + (rows.kids - row.kids).abs() / 5
        )
        exact.append(far[(answers != label) & (rows.loans >= row.loans)].min())
    settings = QUICK | {"eps": 1.1, "norm": "l1", "features": features}
    found = bench.evaluate(model, x, y, **settings).samples["evaded_at"]
    assert found.notna().tolist() == [far < 1.1001 for far in exact]


@pytest.mark.slow
@pytest.mark.parametrize(
    "classes", [["pear", "apple", "fig"], [7, 3, 5], [-1, 1, 1], [True, False, True]]
)
def test_classes_are_matched_by_value_even_where_the_data_lacks_some(classes):
    x, y = data()
    y = np.array(classes)[y]
    model = linear_model.LogisticRegression().fit(x, y)
    x, y = x[y == classes[0]], y[y == classes[0]]
    result = bench.evaluate(model, x, y, eps=0, **QUICK)
    assert ((result.samples["clean"] == "correct") == (model.predict(x) == y)).all()
    assert "do not exclude" not in str(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda x, y: svm.SVC(), "not fitted"),
        (lambda x, y: svm.SVR().fit(x, y), "not a classifier"),
        (lambda x, y: svm.SVC().fit(x[:, :3], y), "fitted on 3 features"),
        (lambda x, y: svm.SVC().fit(x, y + 10), "class '0', which SVC was not fitted on"),
        (lambda x, y: forest().fit(x, np.stack([y, y], 1)), "several columns"),
        (lambda x, y: "model.JOBLIB", "can run code.*FILE.py:FUNCTION"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_with_the_cause(make, cause):
    with pytest.raises(bench.BenchError, match=cause):
        bench.evaluate(make(*data()), *data(), eps=0.1, **QUICK)


MAKER = """
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

def build(seed=0):
    x = np.random.default_rng(0).random((50, 4))
    forest = RandomForestClassifier(3, random_state=seed)
    return make_pipeline(FunctionTransformer(lambda x: x + 1), forest).fit(x, x[:, 0] > 0.5)
"""


@pytest.mark.slow
def test_a_function_in_a_file_runs_and_has_one_hash_in_every_process(tmp_path):
    from bench_plugins.loaders.scikit import hashing

    (tmp_path / "m.py").write_text(MAKER)
    np.savez(tmp_path / "d.npz", x=anywhere(5), y=anywhere(5)[:, 0] > 0.5)
    ran = bench_command(
        "run", "--model", f"{tmp_path}/m.py:build", "--data", tmp_path / "d.npz", "--eps", 0.1,
        "--attack", "worst-case", "--budget", "quick", "--certify", "--out", tmp_path / "out",
    )  # fmt: skip
    said = " ".join(ran.out.split())
    assert ran.status == 0 and "split thresholds" in said and "keep the order" in said
    script = f"exec(open({hashing.__file__!r}, 'rb').read());{MAKER}\nprint(fitted_digest(build()))"
    other = subprocess.run(
        [sys.executable, "-c", script.replace(";", "\n")], capture_output=True, text=True
    )
    exec(MAKER, made := {})
    digests = [hashing.fitted_digest(made["build"](seed)) for seed in (0, 1)]
    assert other.stdout.strip() == digests[0] != digests[1]


@pytest.mark.slow
def test_a_step_that_only_looks_linear_gives_gradients_but_no_certificate():
    x = np.array([[0.3, 0.5], [0.7, 0.5]])
    pocket = preprocessing.FunctionTransformer(lambda x: x + (np.abs(x - 0.32) < 1e-6))
    model = make_pipeline(pocket, linear_model.LogisticRegression()).fit(x, [0, 1])
    assert model.predict(np.array([[0.3, 0.5], [0.32, 0.5]])).tolist() == [0, 1]
    result = bench.evaluate(model, x, [0, 1], eps=0.05, certify=True, **QUICK)
    assert result.samples["certified_to"].isna().all() and not result.diagnostics
    assert result.summary.set_index("attack").at["certified", "note"].startswith("only scikit")


@pytest.mark.slow
@pytest.mark.parametrize("clip", [False, True])
def test_steps_are_known_to_be_linear_inside_a_column_transformer_too(clip):
    inner = make_pipeline(PCA(2), preprocessing.MinMaxScaler(clip=clip))
    columns = make_column_transformer((inner, [0, 1]), remainder="passthrough")
    model = make_pipeline(columns, linear_model.LogisticRegression()).fit(*data())
    assert (loaded(model).searched is None) == clip


@pytest.mark.slow
def test_what_is_said_of_a_forest_fits_trees():
    x, y = data(samples=20)
    model = forest(2).fit(x, y)
    result = bench.evaluate(model, x, y, eps=0.05, attack="square", budget="quick", quiet=True)
    assert "trees have none" in result.diagnostics[0].message
    with pytest.raises(bench.BenchError, match="Trees and exported files show none"):
        bench.evaluate(model, x, y, eps=0.05, defense="nr", x_val=x, y_val=y, **QUICK)
