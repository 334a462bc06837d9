import numpy as np
import pytest
import torch
from digits_defenses import CLASSES, TEST, TRAIN, VAL, fitted, trained_network
from scipy.spatial.distance import cdist
from sklearn.covariance import EmpiricalCovariance
from torch import nn

import bench
from bench_defenses.mahalanobis import MAHALANOBIS


def distances(defended):
    return (defended(TEST.inputs()).margin + defended.margin.threshold).expm1()


def expected(features, groups, ridge=0.01):
    """Eq. 1 and 2 of Lee et al. `groups` has the training inputs of each class."""
    groups = [features(x).double().numpy() for x in groups]
    centred = np.concatenate([group - group.mean(0) for group in groups])
    covariance = EmpiricalCovariance(assume_centered=True).fit(centred).covariance_
    covariance += ridge * covariance.diagonal().mean() * np.eye(len(covariance))
    means, precision = [group.mean(0) for group in groups], np.linalg.inv(covariance)
    return cdist(features(TEST.inputs()), means, "mahalanobis", VI=precision).min(1) ** 2


BY_CLASS = [TRAIN.inputs()[CLASSES[TRAIN.index] == digit] for digit in range(10)]


@pytest.mark.parametrize(("layer", "depth"), [(None, 5), ("2", 3)])
def test_the_distance_is_to_the_nearest_class_mean_under_the_tied_covariance(layer, depth):
    defended = fitted(MAHALANOBIS, params={"layer": layer, "ridge": 0.001})
    truth = expected(trained_network()[:depth], BY_CLASS, 0.001)
    np.testing.assert_allclose(distances(defended), truth, rtol=1e-3)


def test_a_map_is_averaged_over_its_places():
    with bench.seeded(0):
        network = nn.Sequential(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(216, 10))
    network.requires_grad_(False)
    truth = expected(lambda x: network[:2](x).mean((2, 3)), BY_CLASS)
    defended = fitted(MAHALANOBIS, network, params={"layer": "1"})
    np.testing.assert_allclose(distances(defended), truth, rtol=1e-3)


def test_of_several_labels_each_known_one_is_a_class_and_so_is_having_none():
    y = (torch.rand(400, 10, generator=torch.Generator().manual_seed(0)) < 0.15).to(torch.int8)
    y[::3, :4] = -1
    x = TRAIN.inputs()
    defended = fitted(MAHALANOBIS, exclusive=False, train=bench.Split(x, y))
    groups = [x[column == 1] for column in y.T] + [x[(y == 0).all(1)]]
    np.testing.assert_allclose(distances(defended), expected(trained_network()[:5], groups), 1e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_model_without_layers_is_measured_on_its_scores():
    defended = fitted(MAHALANOBIS, torch.jit.trace(trained_network(), TEST[:2].inputs()))
    truth = expected(trained_network(), BY_CLASS)
    np.testing.assert_allclose(distances(defended), truth, rtol=1e-3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"params": {"layer": "fc"}}, "no layer 'fc'"),
        ({"train": TRAIN[torch.tensor([0, 0, 0])]}, "do not vary within a class"),
        ({"train": bench.Split(TRAIN.inputs(), -TRAIN.y)}, "have a known class"),
    ],
)
def test_what_gives_no_gaussians_is_refused(changes, cause):
    with pytest.raises(bench.BenchError, match=cause):
        fitted(MAHALANOBIS, **changes)


def test_tokens_are_averaged_over_their_places_and_not_their_features():
    with bench.seeded(0):
        network = nn.Sequential(nn.Flatten(1, 2), nn.Linear(8, 5), nn.Flatten(), nn.Linear(40, 10))
    defended, x = fitted(MAHALANOBIS, network, params={"layer": "1"}), VAL.inputs()
    torch.testing.assert_close(defended.reader(x)[1], network[:2](x).mean(1).detach())


def test_the_caption_names_classes_that_had_no_sample_to_fit_on():
    few = VAL[VAL.y[:, :3].sum(1) == 0]
    assert "lack 3 of the 10 classes" in fitted(MAHALANOBIS, train=few).caption_notes[0]
