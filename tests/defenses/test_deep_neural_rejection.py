import numpy as np
import pytest
import torch
from digits_defenses import CLASSES, TEST, TRAIN, fitted, trained_network
from sklearn.ensemble import StackingClassifier
from sklearn.model_selection import PredefinedSplit
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from torch import nn

import bench
from bench_defenses.deep_neural_rejection import DNR

FIXED = {"c": 1, "gamma": 0.02}


@pytest.mark.parametrize(("layers", "depths"), [(None, (3, 5)), (("0", "1", "4"), (1, 2, 5))])
def test_the_scores_are_those_of_scikit_learns_stacked_svms(layers, depths):
    def svms():
        return OneVsRestClassifier(SVC(C=1, gamma=0.02))

    def on_layer(depth):
        def features(x):
            return trained_network()[:depth](torch.tensor(x)).double().numpy()

        return str(depth), make_pipeline(FunctionTransformer(features), svms())

    train = TRAIN[:150].shuffled(0)
    stack = StackingClassifier(
        [on_layer(depth) for depth in depths], svms(), cv=PredefinedSplit(np.arange(150) % 3)
    )
    stack.fit(train.inputs().flatten(1).numpy(), CLASSES[train.index].numpy())
    truth = stack.decision_function(TEST.inputs().flatten(1).numpy())

    defended = fitted(DNR, train=TRAIN[:150], params=FIXED | {"layers": layers})
    scores, margin = defended(TEST.inputs())
    np.testing.assert_allclose(scores, truth, atol=5e-3)  # libsvm stops at 1e-3
    np.testing.assert_allclose(margin, defended.threshold - truth.max(1), atol=5e-3)


@pytest.mark.slow
def test_tuned_it_is_accurate_and_rejects_noise():
    defended = fitted(DNR)
    assert (defended(TEST.inputs()).scores.argmax(1) == CLASSES[TEST.index]).float().mean() > 0.9
    noise = torch.rand(100, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    assert (defended(noise).margin > 0).float().mean() > 0.7


def test_by_default_it_reads_the_last_three_hidden_layers_with_maps_pooled():
    with bench.seeded(0):
        maps = [nn.Conv2d(1, 2, 1), nn.Conv2d(2, 3, 1), nn.Conv2d(3, 1, 1), nn.Flatten()]
        network = nn.Sequential(*maps, nn.Linear(64, 7), nn.Linear(7, 10))
    svms = fitted(DNR, network, params=FIXED).stack.svms
    assert [len(svm.centre) for svm in svms] == [3 * 4 * 4, 64, 7]


def test_fewer_samples_than_folds_are_refused():
    with pytest.raises(bench.BenchError, match="2 labelled samples for 3 folds"):
        fitted(DNR, train=TRAIN[:2])
