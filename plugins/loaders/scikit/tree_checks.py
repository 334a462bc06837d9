"""Establishes that trees, as they were read, are the model itself. Only then do they certify it.

They must be so by construction, and are then compared with the library's own numbers.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor, nn

import bench

from .estimator_scores import Estimator
from .inputs import Inputs
from .link_functions import Rescaling
from .missing_values import with_random_gaps
from .monotone_steps import doubt_on_steps
from .preprocessing import Preprocessing
from .stock_code import is_stock
from .tree_nodes import is_forest
from .trees import with_base

_PROBES = 128
_ON_THRESHOLDS = 4
"""Values of each probe that are put on a threshold of its path, or just above it."""
_HALVINGS = 6
"""Trees change their sums in steps, so that more would seldom come nearer to a tie."""


def checked(
    trees: bench.Trees, before: Preprocessing, sums: Callable[[Tensor], Tensor], doubt: str
) -> bench.Trees:
    """With the base score. `sums` gives the library's own, for inputs. `doubt` is what is known."""
    x = probes(trees, before.inputs)
    gaps = sums(x).double() - trees.scores(x)
    base = gaps.median(0).values
    trees = with_base(trees, base)
    if not ((gaps - base).abs() <= trees.rounding()).all():
        doubt = doubt or "its trees, as read, do not give its scores near every threshold"
    return replace(trees, doubt=doubt)


def checked_classifier(
    trees: bench.Trees, classifier: Any, before: Preprocessing, multilabel: bool
) -> bench.Trees:
    """The same for scikit-learn's own trees."""
    encoded = np.flatnonzero(np.array(getattr(classifier, "is_categorical_", None), bool)).tolist()
    doubt = doubt_on_steps(before, encoded)
    if not all(map(is_stock, np.array(getattr(classifier, "estimators_", []), object).ravel())):
        doubt = "one of its trees answers with code of its own"
    start: Any = getattr(classifier, "init_", "zero")
    is_fixed = type(start) is DummyClassifier and is_stock(start) and start.strategy != "stratified"
    if not (isinstance(start, str) or is_fixed):
        return replace(trees, doubt=f"it adds its trees to the scores of a {type(start).__name__}")
    if is_forest(classifier) and getattr(classifier, "n_jobs", None) not in (None, 1):
        trees = replace(trees, ties="chance")
    elif isinstance(classifier, HistGradientBoostingClassifier) and len(classifier.classes_) > 2:
        trees = replace(trees, ties="all leaves")  # older versions predict from its softmax
    return checked(trees, before, partial(_own_sums, classifier, before, multilabel), doubt)


def probability_of_lead(classifier: Any) -> tuple[nn.Module, ...]:
    """From the second class's lead in the trees to its probability."""
    if is_forest(classifier):
        return (Rescaling(0.5, 0.5),)
    is_exponential = getattr(classifier, "loss", None) == "exponential"
    return Rescaling(2 if is_exponential else 1, 0), nn.Sigmoid()


@torch.no_grad()
def doubt_on_answers(trees: bench.Trees, model: Estimator) -> str:
    """Empty if `predict` follows the sums, also on both sides of where it changes its answer."""
    seeds = probes(trees, model.inputs)

    def answers(x: Tensor) -> Tensor:
        scores = trees.scores(model.inputs.existing(x))
        return scores > 0 if model.multilabel else scores == scores.amax(1, keepdim=True)

    near, far = model.inputs.random(2 * _PROBES).chunk(2)
    first = answers(near)
    far = far[(first[:, None] != answers(far)).any(2).byte().argmax(1)]
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        stays = (answers(middle) == first).all(1, keepdim=True)
        near, far = middle.where(stays, near), far.where(stays, middle)
    x = torch.cat([seeds, model.inputs.existing(near), model.inputs.existing(far)])
    scores, said = trees.scores(x), model.predicted(x)
    if model.multilabel:
        shortfall = torch.where(said, -scores, scores)
    else:
        shortfall = scores.amax(1) - scores[said]
    if shortfall.max() <= trees.error + 2 * trees.rounding().max():
        return ""
    return "its predict does not follow the sums of its leaves"


def probes(trees: bench.Trees, inputs: Inputs) -> Tensor:
    """Random inputs, with and without missing values, that lie beside thresholds which count."""
    x, generator = inputs.random(2 * _PROBES), torch.Generator().manual_seed(0)
    x[_PROBES:] = with_random_gaps(inputs, x[_PROBES:])
    rows = torch.arange(len(x))
    for _ in range(_ON_THRESHOLDS):
        some = torch.randint(len(trees.roots), (8,), generator=generator)
        visited = torch.cat(list(replace(trees, roots=trees.roots[some]).paths(x)), 1)
        feature, edge = trees.feature[visited], trees.threshold[visited]
        usable = (trees.children[visited, 0] != visited) & (x >= inputs.floor).gather(1, feature)
        usable &= (edge >= inputs.low[feature]) & (edge < inputs.high[feature])
        chosen = rows, (torch.rand(visited.shape, generator=generator) * usable).argmax(1)
        above = torch.rand(len(x), generator=generator) < 0.5
        edge = edge[chosen].nextafter(torch.tensor(torch.inf)).where(above, edge[chosen])
        x[rows, feature[chosen]] = edge.where(usable[chosen], x[rows, feature[chosen]])
    return inputs.existing(x)


def _own_sums(classifier: Any, before: Preprocessing, multilabel: bool, x: Tensor) -> Tensor:
    if not is_forest(classifier):
        scores = torch.tensor(before.into(classifier.decision_function, x))
        return scores if scores.ndim == 2 else scores[:, None] * torch.tensor([-0.5, 0.5])
    shares = before.into(classifier.predict_proba, x)
    if multilabel:
        labels = zip(shares, classifier.classes_, strict=True)
        shares = np.stack([its @ classes for its, classes in labels], 1) - 0.5
    return torch.tensor(shares)
