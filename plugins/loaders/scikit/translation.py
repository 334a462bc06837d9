"""Translates linear models, MLPs and kernel SVMs to torch, for their gradients."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.linear_model._base import LinearClassifierMixin
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, NuSVC
from torch import Tensor, nn
from torch.nn.functional import one_hot, softsign

from .link_functions import Rescaling

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}
_KERNELS = ("linear", "poly", "rbf", "sigmoid")

Affine = tuple[np.ndarray, np.ndarray]
"""A matrix [inputs, outputs] and an offset [outputs], in float64."""


def has_translation(classifier: Any, method: str) -> bool:
    """Whether that method of the classifier can be translated to torch."""
    if isinstance(classifier, MLPClassifier):
        return method != "decision_function"
    if isinstance(classifier, SVC | NuSVC):
        return classifier.kernel in _KERNELS
    return isinstance(classifier, LinearClassifierMixin)


def translate(classifier: Any, before: Affine, method: str, origin: np.ndarray) -> nn.Module:
    """From flat inputs to the raw scores behind that method, with one column for two classes.

    `origin` is taken off the first inputs before any product, so that float32 keeps their digits.
    """
    if not origin.any():
        return _translated(classifier, before, method)
    matrix, offset = before
    origin = np.pad(origin, (0, len(matrix) - len(origin)))
    moved = _translated(classifier, (matrix, offset + origin @ matrix), method)
    return nn.Sequential(Rescaling(1, -origin), moved)


def _translated(classifier: Any, before: Affine, method: str) -> nn.Module:
    if isinstance(classifier, MLPClassifier):
        first, *others = zip(classifier.coefs_, classifier.intercepts_, strict=True)
        activation = _ACTIVATIONS[classifier.activation]
        hidden = [layer for weights in others for layer in (activation(), linear(*weights))]
        return nn.Sequential(linear(*_composed(before, first)), *hidden)
    classes = len(classifier.classes_)
    if isinstance(classifier, SVC | NuSVC) and (classifier.kernel != "linear" or classes > 2):
        translation = nn.Sequential(
            linear(*before), Kernel(classifier), linear(*_one_vs_one(classifier))
        )
        if classes > 2 and method == "predict":
            translation.append(_LowestOneVsOne(classes))
        elif classes > 2 and classifier.decision_function_shape == "ovr":
            translation.append(_Votes(classes))
        return translation
    weights = np.atleast_2d(_dense(classifier.coef_)).T
    return nn.Sequential(linear(*_composed(before, (weights, classifier.intercept_))))


def probability_link(classifier: Any) -> tuple[nn.Module, ...] | None:
    """From its raw scores to `predict_proba`. None where that has no closed form, as in libsvm."""
    if len(classifier.classes_) > 2:
        return (nn.Softmax(1),) if isinstance(classifier, MLPClassifier) else None
    if isinstance(classifier, SGDClassifier) and classifier.loss == "modified_huber":
        return Rescaling(0.5, 0.5), nn.Hardtanh(0.0, 1.0)
    logistic = MLPClassifier | LogisticRegression | LinearDiscriminantAnalysis | SGDClassifier
    return (nn.Sigmoid(),) if isinstance(classifier, logistic) else None


def is_float32(classifier: Any) -> bool:
    """Such a model computes in float32 on inputs of that type."""
    if isinstance(classifier, SVC | NuSVC):
        return False
    weights = classifier.coefs_[0] if isinstance(classifier, MLPClassifier) else classifier.coef_
    return bool(weights.dtype == np.float32)


def _one_vs_one(svm: Any) -> Affine:
    """The map from kernel values to one-vs-one values, from libsvm's packed coefficients."""
    packed, owner = _dense(svm.dual_coef_), np.repeat(np.arange(len(svm.classes_)), svm.n_support_)
    pairs = combinations(range(len(svm.classes_)), 2)
    columns = [packed[b - 1] * (owner == a) + packed[a] * (owner == b) for a, b in pairs]
    return np.stack(columns, 1), svm.intercept_


class Kernel(nn.Module):
    vectors: Tensor

    def __init__(self, svm: Any) -> None:
        super().__init__()
        self.kernel, self.degree = str(svm.kernel), int(svm.degree)
        self.gamma, self.coef0 = float(svm._gamma), float(svm.coef0)
        self.register_buffer("vectors", torch.tensor(_dense(svm.support_vectors_)).float())

    def forward(self, x: Tensor) -> Tensor:
        if self.kernel == "rbf":
            centre = self.vectors.mean(0)  # or float32 loses the distances of unscaled features
            x, vectors = x - centre, self.vectors - centre
            squared = x.square().sum(1, keepdim=True) - 2 * x @ vectors.T + vectors.square().sum(1)
            return (-self.gamma * squared).exp()
        products = x @ self.vectors.T
        if self.kernel == "linear":
            return products
        products = self.gamma * products + self.coef0
        return products**self.degree if self.kernel == "poly" else products.tanh()


class _LowestOneVsOne(nn.Module):
    """Each class's lowest one-vs-one value. Only a class that beats all others is above 0."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def forward(self, duels: Tensor) -> Tensor:
        first, second = torch.triu_indices(self.classes, self.classes, 1, device=duels.device)
        table = duels.new_full((len(duels), self.classes, self.classes), torch.inf)
        table[:, first, second], table[:, second, first] = duels, -duels
        return table.amin(2)


class _Votes(nn.Module):
    """An SVM's `decision_function`: the one-vs-one votes, with ties broken by the summed values.

    A count has no gradient, so each vote takes that of a softsign.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def forward(self, duels: Tensor) -> Tensor:
        pairs = torch.triu_indices(self.classes, self.classes, 1, device=duels.device)
        first, second = one_hot(pairs, self.classes).to(duels)
        soft = softsign(duels) / 2
        won = (duels >= 0).to(duels) + (soft - soft.detach())
        return won @ first + (1 - won) @ second + softsign(duels @ (first - second)) / 3


def _composed(first: Affine, second: Affine) -> Affine:
    return first[0] @ second[0], first[1] @ second[0] + second[1]


def linear(matrix: np.ndarray, offset: np.ndarray) -> nn.Linear:
    layer = nn.Linear(*matrix.shape)
    layer.load_state_dict({"weight": torch.tensor(matrix.T), "bias": torch.tensor(offset)})
    return layer.requires_grad_(False)


def _dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else np.asarray(values)
