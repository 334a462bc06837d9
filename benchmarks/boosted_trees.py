"""The figures of docs/trees.md, in CPU time on one core.

    BENCH_DATA=… python benchmarks/boosted_trees.py [CASE]...

Each model has 100 rounds and its library's defaults. It is attacked as trees, and by queries alone.
On arrays, a mixed-integer program (Kantchelian et al. 2016) gives the exact figure. For LightGBM on
digits, that takes very long.
"""

import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import lightgbm
import numpy as np
import xgboost
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split
from tabulate import tabulate

import bench
from bench.data.user_data import dataset_from_arrays
from bench_plugins.loaders.scikit import SCIKIT_LEARN, meta_estimators
from bench_plugins.tasks.adult import read_tables

ROWS = 100
ADULT = {"features": {"capital_gain": {"may": "stay"}, "capital_loss": {"may": "stay"}}}
"""A small change in either would flip nearly every row."""


def unit_range(load):
    x, y = load(return_X_y=True)
    return ((x - x.min(0)) / np.ptp(x, axis=0).clip(1e-9)).astype(np.float32), y


def adult():
    """With pandas categories, of which '?' is a missing value."""
    x, _ = read_tables(Path(os.environ["BENCH_DATA"]) / "adult")
    y = x.pop("income") == ">50K"
    text = x.select_dtypes(exclude="number").columns
    x = x.reset_index(drop=True).replace("?", np.nan).astype(dict.fromkeys(text, "category"))
    return x, y.to_numpy(int)


CASES = {
    "cancer": (lambda: unit_range(load_breast_cancer), {"norm": "linf", "eps": 0.05}),
    "digits": (lambda: unit_range(load_digits), {"norm": "linf", "eps": 0.07}),
    "adult": (adult, {"norm": "l1", "eps": 1.2, "features": ADULT}),
}


def can_win(trees: bench.Trees, low: np.ndarray, high: np.ndarray, gain: np.ndarray) -> bool:
    """Whether some input in the box reaches leaves whose `gain` adds up to more than 0.

    A unit flows down each tree, and a binary variable for each threshold closes one branch.
    """
    feature, threshold = trees.feature.numpy(), trees.threshold.numpy()
    children, count = trees.children.numpy(), len(gain)
    is_leaf = children[:, 0] == np.arange(count)
    splits = np.flatnonzero(~is_leaf)
    tests, which = np.unique(np.c_[feature, threshold][splits], axis=0, return_inverse=True)
    node, test = sparse.eye(count, format="csr"), sparse.eye(len(tests), format="csr")
    left, right = node[children[splits, 0]], node[children[splits, 1]]
    ordered = np.flatnonzero(tests[:-1, 0] == tests[1:, 0])
    nothing = sparse.csr_matrix((len(splits), len(tests)))
    in_order = [sparse.csr_matrix((len(ordered), count)), test[ordered] - test[ordered + 1]]
    gains = np.append(gain * is_leaf, np.zeros(len(tests)))
    constraints = [
        LinearConstraint(sparse.hstack([left + right - node[splits], nothing]), 0, 0),
        LinearConstraint(sparse.hstack([left, test[which.ravel()]]), ub=1),
        LinearConstraint(sparse.hstack([right, -test[which.ravel()]]), ub=0),
        LinearConstraint(sparse.hstack(in_order), lb=0),
        LinearConstraint(gains, lb=1e-6),
    ]
    column = tests[:, 0].astype(int)
    lowest = np.append(np.isin(np.arange(count), trees.roots), low[column] > tests[:, 1])
    highest = np.append(np.ones(count), high[column] > tests[:, 1])
    whole = np.arange(len(gains)) >= count
    bounds, any_will_do = Bounds(lowest, highest), {"mip_rel_gap": 1e9}
    return milp(
        -gains, constraints=constraints, integrality=whole, bounds=bounds, options=any_will_do
    ).success


def exact_accuracy(model, x: np.ndarray, y: np.ndarray, unbroken: np.ndarray, eps: float) -> float:
    """In L∞. The judge has confirmed the evasions of the other rows."""
    dataset = dataset_from_arrays(x, y)
    setup = bench.LoaderSetup(source=model, dataset=dataset, input_shape=x.shape[1:], params=None)
    trees = SCIKIT_LEARN.load(setup).trees
    value, held = trees.value.double().numpy(), 0
    for row, label in zip(x[unbroken], y[unbroken], strict=True):
        low, high = (row - eps).clip(0), (row + eps).clip(max=1)
        rivals = [other for other in range(value.shape[1]) if other != label]
        held += not any(can_win(trees, low, high, value[:, r] - value[:, label]) for r in rivals)
    return 100 * held / len(x)


def attack(model, x, y, threat: dict, opened: bool) -> tuple[np.ndarray, float]:
    """Which rows hold, and the seconds for each, loading included."""
    closed = mock.patch.object(meta_estimators, "boosted_model", lambda _: None)
    start = time.process_time()
    with nullcontext() if opened else closed:
        result = bench.evaluate(model, x, y, attack="worst-case", quiet=True, **threat)
    return result.samples["evaded_at"].isna().to_numpy(), (time.process_time() - start) / len(x)


def main(names: list[str]) -> None:
    lines = []
    for name in names or CASES:
        make, threat = CASES[name]
        train, x, y_train, y = train_test_split(*make(), test_size=ROWS, random_state=0)
        for model in (
            xgboost.XGBClassifier(enable_categorical=True, n_jobs=1),
            lightgbm.LGBMClassifier(verbose=-1, n_jobs=1),
        ):
            model.fit(train, y_train)
            bench.evaluate(
                model, x, y, attack="worst-case", samples=2, quiet=True, **threat
            )  # imports
            line = {"data": name, "model": type(model).__name__}
            for way in ("queries", "trees"):
                unbroken, seconds = attack(model, x, y, threat, opened=way == "trees")
                line |= {f"{way} %": 100 * unbroken.mean(), f"{way} s": seconds}
            print(line, file=sys.stderr)  # the exact figure may be long in coming
            if "features" not in threat:
                line["exact %"] = exact_accuracy(model, x, y, unbroken, threat["eps"])
            lines.append(line)
    print(tabulate(lines, "keys", "pipe", floatfmt=".3g"))


if __name__ == "__main__":
    main(sys.argv[1:])
