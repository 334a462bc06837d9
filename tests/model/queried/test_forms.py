"""Whatever a function returns, it is read as the decision that it makes."""

import numpy as np
import pandas as pd
import pytest
import torch
from counted_models import logits, probabilities

import bench
from bench.model.queried.class_lookup import ClassLookup
from bench.model.queried.forms import reading_of
from bench.model.queried.replies import as_reply

NAMES = np.array(["ant", "bee", "tiger cat", "dog"])
X = np.random.default_rng(0).random((40, 6), np.float32)
P, BEST = probabilities(X), logits(X).argmax(1)
TOP = np.argsort(-P, 1)[:, :2]
SHOWN = np.take_along_axis(P, TOP, 1)
IS_TOP = SHOWN[:, 1:] <= P
PAIRS = [list(zip(NAMES[top], p, strict=True)) for top, p in zip(TOP, SHOWN, strict=True)]

WITH_SCORES = {
    "logits": logits(X),
    "a tensor": torch.tensor(logits(X)),
    "nested lists": P.tolist(),
    "a frame with its own order": pd.DataFrame(P, columns=NAMES).iloc[:, ::-1],
    "zeros for the others": P * IS_TOP,
    "minus infinity for the others": np.where(IS_TOP, logits(X), -np.inf),
    "classes and scores": (TOP, SHOWN),
    "torch.topk": torch.tensor(logits(X)).topk(2),
    "the whole ranking with scores": (np.argsort(-P, 1), -np.sort(-P, 1)),
    "ascending": (TOP[:, ::-1], SHOWN[:, ::-1]),
    "names and scores": {"names": NAMES[TOP], "p": SHOWN},
    "dicts": [dict(pairs) for pairs in PAIRS],
    "pairs": PAIRS,
    "records": [[{"label": name, "score": p} for name, p in pairs] for pairs in PAIRS],
    "a label and all scores": (BEST, P),
    "a ranking": TOP,
    "percentages": 100 * P,
    "a label and percentages": (BEST, 100 * P),
}
LABELS_ALONE = {
    "indices": BEST,
    "a column": BEST[:, None],
    "floats": BEST.astype(float),
    "a list": BEST.tolist(),
    "names": NAMES[BEST].tolist(),
    "objects": NAMES[BEST].astype(object),
    "bytes": np.char.encode(NAMES[BEST]),
    "another spelling": np.char.replace(np.char.upper(NAMES[BEST]), " ", "_"),
    "one-hot": np.eye(4, dtype=int)[BEST],
    "a mask": np.eye(4, dtype=bool)[BEST],
    "a label and its confidence": (BEST, P.max(1)),
    "a name and its percentage": (NAMES[BEST], 100 * P.max(1)),
    "a name, and scores in another order": (NAMES[BEST], P[:, ::-1]),
    "a record each": [{"label": NAMES[best], "score": 0.9} for best in BEST],
    "a version beside it": {"class": BEST, "version": "2.1"},
}


def read(returned, names=NAMES, exclusive=True, count=40, allows_others=True):
    reply = as_reply(returned, count)
    reading = reading_of(reply, ClassLookup(tuple(names), allows_others), exclusive, None, None)
    return next(iter(reading(reply).values()))


@pytest.mark.parametrize("form", WITH_SCORES)
def test_the_best_two_classes_keep_their_order(form):
    scores = read(WITH_SCORES[form])
    assert np.isfinite(scores).all()
    assert (np.argsort(-scores, 1)[:, :2] == TOP).all()


@pytest.mark.parametrize("form", LABELS_ALONE)
def test_a_label_wins_strictly(form):
    scores = read(LABELS_ALONE[form])
    assert ((scores == scores.max(1, keepdims=True)) == np.eye(4, dtype=bool)[BEST]).all()


def test_classes_that_are_numbers_are_names_and_not_positions():
    assert (read(BEST + 1, names=["1", "2", "3", "4"]).argmax(1) == BEST).all()
    assert (read(2 * (BEST > 0) - 1, names=["-1", "1"]).argmax(1) == (BEST > 0)).all()


@pytest.mark.parametrize("threshold", [0.05, 0.3, 0.8])
def test_a_label_with_its_own_threshold_decides_and_the_scores_still_rise_with_it(threshold):
    p = np.linspace(0.01, 0.99, 40)
    scores = read({"label": p > threshold, "p": p}, names=["no", "yes"])
    lead = scores[:, 1] - scores[:, 0]
    assert ((lead > 0) == (p > threshold)).all()
    assert (np.diff(lead) > 0).all()


@pytest.mark.parametrize("classes", [np.array(["ham", "spam"]), np.array([0, 1])])
@pytest.mark.parametrize("certainty", [1, 100])
def test_the_confidence_in_one_of_two_classes_gives_their_probabilities(classes, certainty):
    p = np.linspace(0.02, 0.99, 40)
    confidence = certainty * np.maximum(p, 1 - p)
    scores = read({"label": classes[(p > 0.5) * 1], "confidence": confidence}, ["ham", "spam"])
    assert np.allclose(scores, np.stack([1 - p, p], 1))


def test_a_class_that_the_data_lacks_is_wrong_for_every_sample():
    scores = read(np.array(["ant", "elk"]), count=2)
    wrong = bench.Labels(NAMES, range(4), True).wrongness
    for truth in torch.eye(4, dtype=torch.int8):
        assert wrong(torch.tensor(scores[1:]), truth[None]) >= 0
    with pytest.raises(bench.BenchError, match=r"'elk'.*outputs\.txt"):
        read(np.array(["ant", "elk"]), count=2, allows_others=False)


def test_the_labels_that_are_listed_are_on_and_no_others():
    scores = read([["ant", "dog"], [], ["bee"]], exclusive=False, count=3)
    assert (scores > 0).astype(int).tolist() == [[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]]


def test_the_batch_axis_of_one_input_may_be_squeezed():
    assert read(P[0], count=1).shape == read(BEST[0], count=1).shape == (1, 4)


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (None, "returns nothing"),
        (P[:-1], r"\(39, 4\) for 40 inputs"),
        (np.where(IS_TOP, P, np.nan), "NaN"),
        (np.where(BEST == 0, -1, BEST), "margin"),
        ([None if best == 0 else best for best in BEST], "margin"),
        (np.argsort(-P, 1), "some order"),
        (np.full(40, "LABEL_0"), "LABEL_0, but the data has ant"),
        (np.arange(40) * 2, "If those are scores"),
        (np.zeros((40, 4, 8, 8)), "each pixel"),
        ({"a": BEST, "b": BEST[::-1]}, "--scores a"),
        ([[0.5], *P[1:].tolist()], "different lengths"),
    ],
)
def test_an_answer_that_cannot_be_read_for_sure_is_refused(returned, words):
    with pytest.raises(bench.BenchError, match=words):
        read(returned)
