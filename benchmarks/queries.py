"""Accuracy under a limit on queries: `worst-case`, Square, HopSkipJump and the white-box figure.

    python benchmarks/queries.py digits-l2 resnet2b-linf-8 --samples 200

Ours is a whole run on a numpy function, so its limit also covers the probes and the judge. The
peers get the same number for each sample, and any of their queries within the ball counts.
"""

import argparse
import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from cases import Case, load_case
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from torch import nn

import bench

# The case, its norm and ε, and the queries a sample with scores and with labels.
THREATS = {
    "digits-l2": ("digits-l2", "l2", 0.5, 500, 2000),
    "digits-linf": ("digits-l2", "linf", 0.1, 500, 2000),
    "mlp-l2": ("mlp", "l2", 0.5, 500, 2000),
    "mlp-linf": ("mlp", "linf", 0.1, 500, 2000),
    "resnet2b-linf-2": ("resnet2b-linf", "linf", 2 / 255, 1000, 1000),
    "resnet2b-linf-8": ("resnet2b-linf", "linf", 8 / 255, 1000, 1000),
    "resnet2b-l2": ("resnet2b-linf", "l2", 0.5, 1000, 1000),
    "mnist-linf": ("standard-linf", "linf", 0.1, 1000, 1000),
    "mnist-l2": ("standard-l2", "l2", 1.5, 1000, 1000),
}


class _Spent(Exception):
    pass


def digits_mlp(samples: int) -> Case:
    """scikit-learn's network with its default settings, as a torch module."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    x, y = (x[order] / 16).astype(np.float32), y[order]
    fitted = MLPClassifier(max_iter=500, random_state=0).fit(x[500:], y[500:])
    first, last = nn.Linear(64, 100), nn.Linear(100, 10)
    for layer, weight, bias in zip((first, last), fitted.coefs_, fitted.intercepts_, strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(weight.T), torch.tensor(bias)
    x, y = torch.tensor(x[:samples]), torch.tensor(y[:samples])
    return Case(nn.Sequential(first, nn.ReLU(), last).eval(), x, y, "l2", 0.5)


@torch.no_grad()
def scores(case: Case, x: np.ndarray) -> np.ndarray:
    return case.model(torch.as_tensor(x, dtype=torch.float32)).numpy()


def worst_case(case: Case, model: Callable, **settings: int) -> float:
    x, y = case.x.numpy(), case.y.numpy()
    threat = {"norm": case.norm, "eps": case.eps, "samples": len(x)}
    summary = bench.evaluate(model, x, y, attack="worst-case", **threat, **settings).summary
    return float(summary[summary.attack == "worst-case"].accuracy.iloc[0])


def ours(case: Case, queries: int, labels_only: bool) -> str:
    sizes = []

    def function(x: np.ndarray) -> np.ndarray:
        sizes.append(len(x))
        return scores(case, x).argmax(1) if labels_only else scores(case, x)

    accuracy = worst_case(case, function, queries=queries)
    assert sum(sizes) <= queries * len(case.x)
    return f"{accuracy:.1f} ({len(sizes)} calls)"


def square(case: Case, queries: int) -> float:
    """AutoAttack's."""
    from pyautoattack import AutoAttack

    threat = {"norm": case.norm.capitalize(), "eps": case.eps, "seed": 0, "device": "cpu"}
    attack = AutoAttack(case.model, attacks=["square"], version="custom", **threat).square
    attack.n_queries = queries
    x = case.x if case.x.ndim == 4 else case.x.view(-1, 1, 8, 8)
    if x is not case.x:
        attack.predict = nn.Sequential(nn.Flatten(), case.model)
    found = attack.perturb(x, case.y).view_as(case.x)
    return 100 * float((scores(case, found.numpy()).argmax(1) == case.y.numpy()).mean())


def hop_skip_jump(case: Case, queries: int) -> float:
    """ART's, with its default settings."""
    np.random.seed(0)
    pairs = zip(case.x.numpy(), case.y.tolist(), strict=True)
    return 100 * float(np.mean([_holds(case, x, y, queries) for x, y in pairs]))


def _holds(case: Case, clean: np.ndarray, y: int, queries: int) -> bool:
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import BlackBoxClassifier

    order, left, holds = np.inf if case.norm == "linf" else 2, queries, True

    def predict(x: np.ndarray) -> np.ndarray:
        nonlocal left, holds
        x, left = x[:left], left - len(x)
        labels = scores(case, x).argmax(1)
        distances = np.linalg.norm((x - clean).reshape(len(x), -1), order, axis=1)
        holds = not ((labels != y) & (distances <= case.eps)).any()
        if left <= 0 or not holds:
            raise _Spent
        return np.eye(10)[labels]

    classifier = BlackBoxClassifier(predict, clean.shape, 10, clip_values=(0, 1))
    with contextlib.suppress(_Spent):
        while True:  # it gives up if noise finds no start
            HopSkipJump(classifier, norm=order, verbose=False).generate(clean[None])
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("threats", nargs="*", default=list(THREATS), metavar="THREAT")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    print("| case | white box | scores | Square | labels | HopSkipJump | CPU seconds |")
    print("|:--|--:|--:|--:|--:|--:|--:|")
    for name in arguments.threats:
        source, norm, eps, with_scores, with_labels = THREATS[name]
        load = digits_mlp if source == "mlp" else partial(load_case, source)
        case, started = replace(load(arguments.samples), norm=norm, eps=eps), time.process_time()
        cells = [
            f"{worst_case(case, case.model):.1f}",
            ours(case, with_scores, labels_only=False),
            "" if arguments.no_peers else f"{square(case, with_scores):.1f}",
            ours(case, with_labels, labels_only=True),
            "" if arguments.no_peers else f"{hop_skip_jump(case, with_labels):.1f}",
        ]
        print(f"| {name} | {' | '.join(cells)} | {time.process_time() - started:.0f} |", flush=True)


if __name__ == "__main__":
    main()
