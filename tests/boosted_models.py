"""Small XGBoost and LightGBM models, and their data."""

import numpy as np
import pandas as pd
import pytest
import torch

import bench
from bench.data.lossless_arrays import read_for_models
from bench.data.pipeline_schema import Schemas
from bench.data.tabular.from_frames import tabular_dataset
from bench.data.user_data import dataset_from_arrays
from bench_plugins.loaders.boosted import LIGHTGBM, XGBOOST
from bench_plugins.loaders.scikit import SCIKIT_LEARN

xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")

JOBS = ["smith", "clerk", "blue collar", "nurse", "cook"]
"""Not in sorted order, so that a code is no place in that."""


def xgb(**more):
    return xgboost.XGBClassifier(**{"n_estimators": 6, "max_depth": 3, "n_jobs": 1} | more)


def lgb(**more):
    small = {"n_estimators": 6, "num_leaves": 6, "learning_rate": 0.4, "min_child_samples": 5}
    of_categories = {"min_data_per_group": 5, "cat_smooth": 1, "cat_l2": 1}
    return lightgbm.LGBMClassifier(**small | of_categories | {"n_jobs": 1, "verbose": -1} | more)


def numbers(classes=2, rows=300, special=None, seed=0):
    """Three columns on a grid of tenths in [−1, 1], so that values lie on XGBoost's thresholds.

    A fifth of the first column has the `special` value, which tells much about the class.
    """
    random = np.random.default_rng(seed)
    x = (random.integers(-10, 11, (rows, 3)) / 10).astype(np.float32).astype(float)
    score = x[:, 0] + x[:, 1] * np.sign(x[:, 2]) + random.normal(0, 0.1, rows)
    if special is not None:
        marked = random.random(rows) < 0.2
        x[marked, 0], score[marked] = special, score[marked] + 2
    return x, np.digitize(score, np.quantile(score, np.arange(1, classes) / classes))


def people(rows=400, seed=0):
    """A frame with text and integer categories, a space in a name, and missing values."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "net pay": random.integers(0, 21, rows) / 20,
            "main job": pd.Categorical(random.choice(JOBS, rows), JOBS),
            "zone": pd.Categorical(random.choice(np.int32([5, 70, 20]), rows)),
        }
    )
    frame.loc[random.random(rows) < 0.15, "net pay"] = np.nan
    frame.loc[random.random(rows) < 0.1, "main job"] = np.nan
    score = 3 * frame["net pay"].fillna(0.7) + 0.5 * frame["main job"].isin(["clerk", "cook"])
    score += 0.4 * (frame["zone"] == 20) - 0.5 * frame["main job"].isna()
    return frame, (score > score.median()).to_numpy().astype(int)


def loader_for(source):
    return next(one for one in (SCIKIT_LEARN, XGBOOST, LIGHTGBM) if one.accepts(source))


def opened(source, x, y, features=None, bounds=(-1, 1), **params):
    """The loaded model, and `x` as its inputs."""
    loader = loader_for(source)
    schemas = Schemas((loader.schema(source),), only=True)
    if features is None:
        read = lambda domain: dataset_from_arrays(x, y, domain=domain)  # noqa: E731
        dataset = read_for_models(read, bench.Domain(bounds=(bounds,)), lambda: schemas)
    else:
        dataset = tabular_dataset({"": (x, y)}, features, {}, schemas)
    inputs = dataset.test.inputs()
    setup = bench.LoaderSetup(
        source=source, dataset=dataset, input_shape=inputs.shape[1:], params=loader.params(**params)
    )
    return loader.load(setup), inputs


def assert_adds_up(loaded, inputs, margins):
    """Its trees give the library's own margins."""
    sums, margins = loaded.trees.scores(inputs), torch.tensor(margins).float()
    torch.testing.assert_close(
        sums.diff()[:, 0] if margins.ndim == 1 else sums, margins, atol=2e-5, rtol=1e-5
    )
