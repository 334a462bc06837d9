import os
import subprocess
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.svm import SVC
from torch import nn

import bench
from bench.model.call_convention import as_classifier
from bench.runtime.seeding import seeded
from bench_defenses import neural_rejection
from bench_defenses.neural_rejection import NR

_DIGITS = load_digits()
_ORDER = np.random.default_rng(0).permutation(len(_DIGITS.data))
X = torch.tensor(_DIGITS.data[_ORDER] / 16, dtype=torch.float32)
CLASSES = torch.tensor(_DIGITS.target[_ORDER])
# The first label, odd, is not a main one.
Y = torch.cat([CLASSES[:, None] % 2, nn.functional.one_hot(CLASSES)], 1)
SAMPLES = bench.Split(X, Y)
TRAIN, VAL, TEST = SAMPLES[:300], SAMPLES[300:500], SAMPLES[500:700]


def setup_of(train=TRAIN, val=VAL, exclusive=True, rate=0.1, network=None, **params):
    """By default the features are the pixels, as the network is one Linear layer."""
    labels = bench.Labels(("odd", *"0123456789"), tuple(range(1, 11)), exclusive)
    with seeded(0):
        network = network or nn.Linear(64, 11)
    return bench.DefenseSetup(
        classifier=as_classifier(network, labels, X[:4], "cpu"),
        labels=labels,
        train=train,
        val=val,
        knowledge=None,
        reject_rate=rate,
        params=NR.params(**params),
        seed=0,
        device=torch.device("cpu"),
        batch_size=64,
        cache_key=uuid4().hex,
    )


def accuracy(defended):
    scores = defended(TEST.inputs()).scores
    return (scores[:, 1:].argmax(1) == CLASSES[TEST.index]).float().mean()


def test_main_scores_are_scikit_learns_on_the_known_rows_and_the_rest_are_logits():
    y = TRAIN.y.clone()
    y[torch.rand(y.shape, generator=torch.Generator().manual_seed(0)) < 0.3] = -1
    setup = setup_of(bench.Split(TRAIN.inputs(), y), exclusive=False, c=10, gamma=0.2)
    scores = NR.fit(setup)(TEST.inputs()).scores
    for label in range(1, 11):
        known = y[:, label] >= 0
        svc = SVC(C=10, gamma=0.2).fit(TRAIN.inputs()[known], y[known, label])
        expected = svc.decision_function(TEST.inputs())
        np.testing.assert_allclose(scores[:, label], expected, atol=3e-3)  # libsvm stops at 1e-3
    assert torch.equal(scores[:, 0], setup.classifier(TEST.inputs())[:, 0])


@pytest.mark.parametrize(("rate", "rejected"), [(0, 0), (0.1, 20), (0.5, 100)])
def test_it_rejects_the_chosen_share_of_all_validation_data(rate, rejected, monkeypatch):
    monkeypatch.setattr(neural_rejection, "_TUNING_SAMPLES", 150)
    defended = NR.fit(setup_of(rate=rate, c=10, gamma=0.2))
    assert (defended(VAL.inputs()).margin > 0).sum() == rejected


def test_tuning_finds_the_kernel_width_at_any_scale_of_the_features():
    stretch = nn.Linear(64, 64, bias=False)
    stretch.weight.data = 100 * torch.eye(64)
    network = nn.Sequential(stretch, nn.Linear(64, 11))
    tuned = NR.fit(setup_of(network=network))
    assert accuracy(tuned) > 0.94
    assert accuracy(NR.fit(setup_of(network=network, c=1, gamma=1))) < 0.3
    noise = torch.rand(100, 64, generator=torch.Generator().manual_seed(0))
    assert (tuned(noise).margin > 0).all()


def test_without_training_data_half_of_the_validation_data_is_fitted_on():
    defended = NR.fit(setup_of(train=None, val=SAMPLES[:400]))
    assert len(defended.svm.support) <= 200
    assert accuracy(defended) > 0.9
    assert (defended(TEST.inputs()).margin > 0).float().mean() < 0.2


def test_it_reads_the_layer_that_is_named():
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 2), nn.Linear(2, 11))
    assert NR.fit(setup_of(network=network, layer="0", c=1, gamma=0.2)).svm.support.shape[1] == 64
    with pytest.raises(bench.BenchError, match="no layer 'fc'"):
        NR.fit(setup_of(network=network, layer="fc"))


def test_a_class_without_training_samples_is_never_predicted():
    defended = NR.fit(setup_of(train=TRAIN[TRAIN.y[:, 1] == 0], c=1, gamma=0.2))
    assert (defended(TEST.inputs()).scores[:, 1] == -1).all()


def test_a_second_fit_comes_from_the_cache(monkeypatch):
    setup = setup_of(c=1, gamma=0.2)
    first = NR.fit(setup)(TEST.inputs())
    monkeypatch.delattr(neural_rejection, "fit_svm")
    assert all(map(torch.equal, first, NR.fit(setup)(TEST.inputs())))


def test_wide_features_limit_the_samples_or_are_refused(monkeypatch):
    monkeypatch.setattr(neural_rejection, "_FEATURE_VALUES", 64 * 120)
    assert len(NR.fit(setup_of(c=1, gamma=1)).svm.support) <= 120
    monkeypatch.setattr(neural_rejection, "_FEATURE_VALUES", 64 * 99)
    with pytest.raises(bench.BenchError, match="a later one"):
        NR.fit(setup_of())


@pytest.mark.skipif("SECML_PYTHON" not in os.environ, reason="secml runs under `tox -e secml`")
def test_scores_gradients_and_rejections_are_secmls(tmp_path):
    defended = NR.fit(setup_of(c=10, gamma=0.2))
    train, x = TRAIN.shuffled(0), TEST[:60].inputs().requires_grad_()  # libsvm minds the order
    np.savez(
        tmp_path / "in.npz",
        x_train=train.inputs().double(),
        y_train=CLASSES[train.index],
        x=x.detach().double(),
        c=10,
        gamma=0.2,
        threshold=defended.threshold,
    )
    oracle = Path(__file__).with_name("secml_oracle.py")
    command = [os.environ["SECML_PYTHON"], "-I", oracle, "in.npz", "out.npz"]
    subprocess.run(command, cwd=tmp_path, check=True)
    secml = np.load(tmp_path / "out.npz")

    scores, margin = defended(x)
    gradients = [torch.autograd.grad(s.sum(), x, retain_graph=True)[0] for s in scores[:, 1:].T]
    np.testing.assert_allclose(scores[:, 1:].detach(), secml["scores"], atol=1e-5)
    np.testing.assert_allclose(torch.stack(gradients), secml["gradients"], atol=1e-5)
    np.testing.assert_array_equal(margin > 0, secml["rejected"])
    assert 0 < secml["rejected"].sum() < len(x)
