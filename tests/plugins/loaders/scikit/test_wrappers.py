"""Thresholds, calibration, one-vs-rest and subclasses, against `predict` itself."""

import copy

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from estimators import loaded_for, scaled, unit_data
from forests import exact_distances, thresholds_of
from scipy.special import expit, logit
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model._base import LinearClassifierMixin
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline

import bench
from bench.data.user_data import dataset_from_arrays

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:.*probability.*:FutureWarning"
)
QUICK = {"attack": "worst-case", "budget": "quick", "quiet": True}
GRADIENT = QUICK | {"attack": "apgd-ce"}
HAS_TEMPERATURE = "temperature" in CalibratedClassifierCV.__doc__
Logistic = linear_model.LogisticRegression


def data(classes=2, features=4, samples=240):
    return unit_data(classes, features, samples, seed=5, flipped=0.15)


def loaded(model, dataset=None):
    return loaded_for(model, dataset or dataset_from_arrays(*data()))


def anywhere(count=3000):
    return torch.rand(count, 4, generator=torch.Generator().manual_seed(2))


def mlp():
    return scaled(MLPClassifier((6,), solver="lbfgs", max_iter=15, random_state=0))


def forest():
    return ensemble.RandomForestClassifier(3, max_depth=3, random_state=0)


def calibrated(model, method="sigmoid", ensemble=False):
    if method == "temperature" and not HAS_TEMPERATURE:
        pytest.skip("this scikit-learn has no temperature scaling")
    return CalibratedClassifierCV(model, method=method, cv=2, ensemble=ensemble)


def above(threshold, model, **more):
    return FixedThresholdClassifier(model, threshold=threshold, **more)


class Sampler(BaseEstimator):
    def fit_resample(self, x, y):
        return x[::2], y[::2]


class Resampling(Pipeline):
    """As in imbalanced-learn: the first step acts only in training."""

    def fit(self, x, y):
        self[1:].fit(*self[0].fit_resample(x, y))
        return self

    def __getitem__(self, at):
        return Pipeline(self.steps)[at]

    def predict(self, x):
        return self[1:].predict(x)


class Cautious(Pipeline):
    """Weighs each class's probability by a cost."""

    def predict(self, x):
        costs = np.array([1, 6, 0.5])[: len(self.classes_)]
        return self.classes_[(self.predict_proba(x) * costs).argmax(1)]


class Holder(ClassifierMixin, BaseEstimator):
    """Inherits no `predict`, and asks for more than the highest probability of the last class."""

    def fit(self, x, y):
        self.model_ = scaled(Logistic()).fit(x, y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, x):
        shares = self.model_.predict_proba(x)
        shares[:, -1] /= 9
        return self.classes_[shares.argmax(1)]


class Logged(Logistic):
    def fit(self, x, y):
        self.rows_ = len(x)
        return super().fit(x, y)


# name: (the model, the numbers of classes with which it is certified, and those without)
WRAPPED = {
    "fixed": (lambda: above(0.83, scaled(Logistic())), [2], []),
    "fixed for the first class": (lambda: scaled(above(0.3, mlp(), pos_label=0)), [2], []),
    "fixed on scores": (lambda: above(0.4, svm.LinearSVC(), pos_label=0), [2], []),
    "fixed on a clipped score": (
        lambda: above(0.7, linear_model.SGDClassifier("modified_huber", random_state=0)), [2], [],
    ),
    "fixed on libsvm": (
        lambda: above(0.75, svm.SVC(kernel="linear", probability=True, random_state=0)), [], [2],
    ),
    "fixed at 0": (lambda: above(0.0, Logistic()), [], [2]),
    "tuned": (lambda: TunedThresholdClassifierCV(Logistic(), scoring="f1", cv=2), [2], []),
    "searched": (
        lambda: GridSearchCV(above(0.5, Logistic()), {"threshold": [0.2, 0.9]}, cv=2), [2], [],
    ),
    "fewer columns": (lambda: scaled(RFE(Logistic(), n_features_to_select=3)), [2, 3], []),
    "sigmoid": (lambda: calibrated(scaled(svm.LinearSVC())), [2, 3], []),
    "sigmoid of an mlp": (lambda: calibrated(mlp()), [2], [3]),
    "sigmoid of votes": (lambda: calibrated(scaled(svm.SVC())), [], [2, 3]),
    "sigmoid of duels": (lambda: calibrated(svm.SVC(decision_function_shape="ovo")), [], [3]),
    "isotonic": (lambda: calibrated(Logistic(), "isotonic"), [2], [3]),
    "temperature": (lambda: calibrated(mlp(), "temperature"), [2, 3], []),
    "sigmoids": (lambda: calibrated(scaled(Logistic()), ensemble=True), [], [2, 3]),
    "isotonics": (lambda: calibrated(mlp(), "isotonic", True), [], [2, 3]),
    "temperatures": (lambda: calibrated(Logistic(), "temperature", True), [], [2, 3]),
    "fixed on isotonic": (lambda: above(0.8, calibrated(mlp(), "isotonic")), [2], []),
    "fixed on sigmoids": (lambda: above(0.3, calibrated(Logistic(), ensemble=True)), [], [2]),
    "calibration drops a threshold": (lambda: calibrated(above(0.9, Logistic())), [2], []),
    "rest of mlps": (lambda: OneVsRestClassifier(mlp()), [2, 3], []),
    "rest of sigmoids": (lambda: OneVsRestClassifier(calibrated(svm.LinearSVC())), [2, 3], []),
    "rest of isotonics": (
        lambda: OneVsRestClassifier(calibrated(Logistic(), "isotonic", True)), [], [3],
    ),
    "sigmoid of the rest": (lambda: calibrated(OneVsRestClassifier(Logistic())), [2, 3], []),
    "sigmoid of the rest of mlps": (lambda: calibrated(OneVsRestClassifier(mlp())), [], [3]),
    "a subclass that only fits": (lambda: scaled(Logged()), [2, 3], []),
    "samplers": (lambda: Resampling([("s", Sampler()), *mlp().steps]), [], [2, 3]),
    "held in an attribute": (Holder, [], [2, 3]),
    "costs": (lambda: Cautious(scaled(Logistic()).steps), [], [2, 3]),
}  # fmt: skip
CASES = [
    (name, classes, classes in sure)
    for name, (_, sure, unsure) in WRAPPED.items()
    for classes in (*sure, *unsure)
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "classes", "certified"), CASES)
def test_the_translation_has_the_boundaries_of_predict(name, classes, certified):
    model, x = WRAPPED[name][0]().fit(*data(classes)), anywhere()
    ours, answers = loaded(model), model.predict(x.double().numpy())
    assert (ours.judged(x).argmax(1).numpy() == answers).all()
    assert (ours.searched is not None) == certified and ours.signature.exclusive
    agrees = ours.judged.translation(x).argmax(1).numpy() == answers
    # Isotonic calibration has plateaus on which classes tie.
    assert agrees.mean() >= (1 if certified else 0.95 if "isotonic" in name else 0.995)


def wide():
    generator = np.random.default_rng(4)
    x = generator.uniform(0.35, 0.65, (600, 60)).astype(np.float32).astype(float)
    lead = (x - 0.5) @ generator.normal(size=60) + generator.normal(0, 0.3, len(x))
    return x, np.where(lead > 0, "spam", "ham")


def distances_along(direction, model, x, y):
    """By a line search on `predict`: exact, where that is a threshold on `x @ direction`."""
    steps = np.linspace(0, 0.03, 601)
    away = np.where(y == model.classes_[1], -1, 1)[:, None] * np.sign(direction)
    moved = x[:, None] + steps[:, None] * away[:, None]
    holds = model.predict(moved.reshape(-1, x.shape[1])).reshape(len(x), -1) == y[:, None]
    return np.where(holds.all(1), np.inf, steps[holds.argmin(1)])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["frozen, isotonic and unfitted", "overridden"])
def test_a_wrapped_plane_is_attacked_exactly(name):
    x, y = wide()
    plane = scaled(Logistic()).fit(x[:300], y[:300])
    model = Cautious(plane.steps)
    if name != "overridden":
        inner = CalibratedClassifierCV(FrozenEstimator(plane), method="isotonic")
        model = above(0.35, inner.fit(x[300:], y[300:]), pos_label="ham")
    x, y = x[:40], y[:40]
    holds = distances_along(plane[-1].coef_[0], model, x, y) > 0.012
    result = bench.evaluate(model, x, y, norm="linf", eps=0.012, certify=True, **GRADIENT)
    assert 8 < holds.sum() < 32 and (result.samples["evaded_at"].isna() == holds).all()
    proved = result.samples["certified_to"] >= 0.012
    assert (proved == (holds & (name != "overridden"))).all()


def test_a_frozen_pipeline_is_certified():
    model, x = FrozenEstimator(scaled(above(0.2, Logistic())).fit(*data())), anywhere()
    assert (loaded(model).searched(x).argmax(1).numpy() == model.predict(x.double().numpy())).all()


def test_one_vs_rest_may_have_another_kind_of_classifier_for_each_class():
    (x, y), at = data(3), anywhere()
    model = OneVsRestClassifier(Logistic()).fit(x, y)
    model.estimators_[0] = mlp().fit(x, y == 0)
    ours = loaded(model)
    assert (
        ours.judged.translation(at).argmax(1).numpy() == model.predict(at.double().numpy())
    ).all()
    assert ours.searched is None


def test_a_library_that_computes_otherwise_is_followed_but_not_certified(monkeypatch):
    """Before 1.8, a multinomial regression of two classes doubled its logit."""
    model, x = above(0.6, Logistic(C=50)).fit(*data()), anywhere()

    def doubled(self, x):
        return expit(2 * self.decision_function(x)[:, None] * [-1, 1])

    monkeypatch.setattr(LinearClassifierMixin, "_predict_proba_lr", doubled)
    ours = loaded(model)
    expected = model.decision_function(x.double().numpy()) - logit(0.6) / 2
    assert ours.judged.translation(x).diff()[:, 0].numpy() == pytest.approx(expected, abs=1e-4)
    assert ours.searched is None


def test_the_values_of_pairs_of_classes_are_not_taken_for_scores():
    pairs = svm.SVC(decision_function_shape="ovo")
    model, x = make_pipeline(preprocessing.Normalizer(), pairs).fit(*data(3)), anywhere()
    scores = loaded(model).judged.scores(x)
    assert (scores.argmax(1).numpy() == model.predict(x.double().numpy())).all()


def test_a_moved_threshold_is_the_logit_of_its_probability():
    model, x = above(0.03, Logistic(C=50)).fit(*data()), anywhere()
    expected = model.decision_function(x.double().numpy()) - logit(0.03)
    assert loaded(model).searched(x).diff()[:, 0].numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "classes"), [("isotonics", 2), ("sigmoids", 3), ("sigmoid of votes", 3)]
)
def test_what_is_no_plane_meets_a_grid_search(name, classes):
    x, y = data(classes, features=2)
    model, x, y = WRAPPED[name][0]().fit(x, y), x[:40], y[:40]
    grid = np.stack(np.meshgrid(*[np.linspace(-0.08, 0.08, 17)] * 2), -1).reshape(-1, 2)
    answers = model.predict((x[:, None] + grid).clip(0, 1).reshape(-1, 2)).reshape(len(x), -1)
    falls = (answers != y[:, None]).any(1)
    result = bench.evaluate(model, x[falls], y[falls], norm="linf", eps=0.08, **QUICK)
    assert 10 < falls.sum() < 36 and result.samples["evaded_at"].notna().all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["threshold", "isotonics", "rest"])
def test_wrapped_trees_meet_brute_force(name):
    x, y = data(3 if name == "rest" else 2, features=3, samples=120)
    if name == "threshold":
        model = above(0.8, forest(), pos_label=0).fit(x, y)
        forests = [model.estimator_]
    elif name == "isotonics":
        model = calibrated(forest(), "isotonic", True).fit(x, y)
        forests = [member.estimator for member in model.calibrated_classifiers_]
    else:
        model = OneVsRestClassifier(forest()).fit(x, y)
        forests = model.estimators_
    x, y, trees = x[:40], y[:40], [tree for one in forests for tree in one.estimators_]
    exact = exact_distances(model.predict, thresholds_of(trees, 3), x, y, 2)
    result = bench.evaluate(model, x, y, norm="l2", eps=0.1, **QUICK)
    assert "split thresholds" in " ".join(str(result).split())
    assert 5 < (exact > 0.1).sum() == result.samples["evaded_at"].isna().sum() < 35


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Label not")
@pytest.mark.parametrize("name", ["thresholds", "rest with an absent label", "overridden"])
def test_each_of_several_labels_keeps_its_own_threshold(name):
    x, at = data()[0], anywhere()
    y = (x[:, :3] > 0.5).astype(int)
    if name == "thresholds":
        model = MultiOutputClassifier(above(0.35, Logistic(C=20))).fit(x, y)
    elif name == "overridden":
        model = OneVsRestClassifier(Logistic(C=20)).fit(x, y)
        model.predict = lambda x: (model.predict_proba(x) > [0.2, 0.5, 0.9]).astype(int)
    else:
        model = OneVsRestClassifier(calibrated(Logistic())).fit(x, y * [1, 0, 1])
    ours = loaded(model)
    assert ((ours.judged.translation(at) > 0).numpy() == model.predict(at.double().numpy())).all()
    assert ours.signature.exclusive is False and (ours.searched is None) == (name == "overridden")


def saturating(scale):
    """Class 2 has the highest logit everywhere, and class 1 comes near it as x₀ rises."""
    model = calibrated(Logistic()).fit(*data(3))
    member = model.calibrated_classifiers_[0]
    member.estimator.coef_ = scale * np.array([[0.0, 0, 0, 0], [8, 0, 0, 0], [0, 0, 0, 0]])
    member.estimator.intercept_ = scale * np.array([-1.0, -2, 7])
    for calibrator in member.calibrators:
        calibrator.a_, calibrator.b_ = -1.0, 0.0
    return model


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "holds"), [(1, True), (12, False)])
def test_sigmoids_that_round_to_a_tie_are_not_certified(scale, holds):
    model, x = saturating(scale), np.full((1, 4), 0.4)
    assert model.predict(np.array([x[0], x[0] + 0.3])).tolist() == [2, 2 if holds else 1]
    result = bench.evaluate(model, x, [2], norm="linf", eps=0.3, certify=True, **GRADIENT)
    assert result.samples["evaded_at"].isna().item() == holds
    assert (result.samples["certified_to"] >= 0.3).item() == holds


@pytest.mark.slow
def test_sigmoids_in_float32_are_not_certified():
    x, y = data(3)
    model = OneVsRestClassifier(MLPClassifier(3, max_iter=2)).fit(x.astype(np.float32), y)
    assert "float32" in loaded(model).judged.no_certificate and loaded(model).searched is None


@pytest.mark.slow
@pytest.mark.parametrize("where", ["instance", "step", "member", "class", "hidden method"])
def test_replaced_code_gives_gradients_but_no_certificate(where, monkeypatch):
    class Quiet(MLPClassifier):
        def _forward_pass_fast(self, *given, **named):
            return super()._forward_pass_fast(*given, **named)

    last = Quiet(3, max_iter=5) if where == "hidden method" else Logistic()
    model = OneVsRestClassifier(scaled(last)).fit(*data(3))
    step, member = model.estimators_[1]
    if where == "instance":
        model.predict = copy.copy(model).predict
    elif where == "step":
        step.transform = copy.copy(step).transform
    elif where == "member":
        member.decision_function = copy.copy(member).decision_function
    elif where == "class":
        own = OneVsRestClassifier.predict
        monkeypatch.setattr(OneVsRestClassifier, "predict", lambda self, x: own(self, x))
    ours = loaded(model)
    assert ours.searched is None and ours.judged.translation is not None


class Inverted(ensemble.RandomForestClassifier):
    def predict(self, x):
        return 1 - super().predict(x)


class Squaring(Logistic):
    """Only its `predict` takes the four inputs."""

    def predict(self, x):
        return super().predict(np.hstack([x, x**2]))


@pytest.mark.slow
def test_a_predict_that_the_inside_does_not_explain_is_queried():
    (x, y), at = data(), anywhere()
    for model in (Inverted(3).fit(x, y), Squaring().fit(np.hstack([x, x**2]), y)):
        vars(model).pop("n_features_in_")
        ours = loaded(model)
        assert ours.trees is None and ours.judged.translation is None
        assert (ours.judged(at).argmax(1).numpy() == model.predict(at.double().numpy())).all()


@pytest.mark.slow
def test_an_answer_that_is_no_class_is_refused():
    model = Logistic().fit(*data())
    model.predict = lambda x: np.where(abs(model.decision_function(x)) < 0.2, -1, 1)
    with pytest.raises(bench.BenchError, match="answers -1, which is not among its classes_"):
        loaded(model)


@pytest.mark.slow
def test_a_model_that_answers_with_one_class_is_not_judged_label_by_label():
    x, y = data(classes=3)
    with pytest.raises(bench.BenchError, match="Leave out --multi-label"):
        bench.evaluate(Logistic().fit(x, y), x, y, eps=0.1, multi_label=True, **QUICK)


@pytest.mark.slow
def test_a_model_without_a_choice_of_classes_is_refused():
    x, y = data()
    unnamed = Holder().fit(x, y)
    del unnamed.classes_
    for model, cause in [
        (unnamed, "has no classes_"),
        (forest().fit(x, 0 * y), "fitted on one class"),
        (GridSearchCV(Logistic(), {"C": [1]}, cv=2, refit=False).fit(x, y), "has no predict"),
    ]:
        with pytest.raises(bench.BenchError, match=cause):
            loaded(model)


@pytest.mark.slow
def test_the_signature_names_the_columns_in_the_order_of_fitting():
    x, y = data()
    frame = pd.DataFrame(x, columns=list("dbca"))
    model = above(0.4, calibrated(scaled(Logistic()), "isotonic", True)).fit(frame, y)
    ours = loaded(model, bench.dataset_from_frames(frame[list("abcd")], y, features={}))
    assert ours.signature.columns == tuple("dbca")
    at = torch.tensor(frame[list("abcd")].to_numpy()).float()
    sent = cloudpickle.loads(cloudpickle.dumps(copy.deepcopy(ours.judged)))
    assert (sent(at).argmax(1).numpy() == model.predict(frame)).all()
