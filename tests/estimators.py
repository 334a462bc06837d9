"""Data for scikit-learn models, and their loader."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bench
from bench_plugins.loaders.scikit import SCIKIT_LEARN


def unit_data(classes, features, samples, seed, flipped):
    """In [0, 1], in float64 with no digits that float32 lacks."""
    x, y = make_classification(
        samples, features, n_informative=features, n_redundant=0, n_classes=classes,
        n_clusters_per_class=1, flip_y=flipped, random_state=seed,
    )  # fmt: skip
    return ((x - x.min(0)) / np.ptp(x, axis=0)).astype(np.float32).astype(float), y


def loaded_for(model, dataset):
    shape = tuple(dataset.test[:1].inputs().shape[1:])
    setup = bench.LoaderSetup(source=model, dataset=dataset, input_shape=shape, params=None)
    return SCIKIT_LEARN.load(setup)


def scaled(model):
    return make_pipeline(StandardScaler(), model)
