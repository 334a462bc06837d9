"""Linear models, MLPs and kernel SVMs in torch, for their gradients."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.linear_model._base import LinearClassifierMixin
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, NuSVC
from torch import Tensor, nn

from .preprocessing import Preprocessing

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}
_KERNELS = ("linear", "poly", "rbf", "sigmoid")

Affine = tuple[np.ndarray, np.ndarray]
"""A matrix [inputs, outputs] and an offset [outputs], in float64."""


def twin_of(classifier: Any, before: Preprocessing, multilabel: bool) -> nn.Module | None:
    """From inputs to a score for each class. None for other models, or other preprocessing."""
    several = type(classifier) in (OneVsRestClassifier, MultiOutputClassifier)
    parts = classifier.estimators_ if several else [classifier]
    if not all(map(_has_twin, parts)) or (affine := before.affine()) is None:
        return None
    layers = [_layers(part, affine) for part in parts]
    network = nn.Sequential(nn.Flatten(), *(layers[0] if len(parts) == 1 else [_Joined(layers)]))
    if not multilabel and len(classifier.classes_) == 2:
        network.append(_linear((np.array([[-0.5, 0.5]]), np.zeros(2))))
    return network.requires_grad_(False)


def is_certifiable(twin: nn.Module | None) -> bool:
    """A kernel has no bounds, and the scores of a vote are only a guide."""
    return twin is not None and not any(isinstance(layer, _Kernel) for layer in twin.modules())


def _has_twin(classifier: Any) -> bool:
    if type(classifier) in (SVC, NuSVC):
        return classifier.kernel in _KERNELS
    is_own = type(classifier).__module__.startswith("sklearn.")
    return is_own and isinstance(classifier, LinearClassifierMixin | MLPClassifier)


def _layers(classifier: Any, before: Affine) -> list[nn.Module]:
    """With one output for two classes."""
    if isinstance(classifier, MLPClassifier):
        first, *others = zip(classifier.coefs_, classifier.intercepts_, strict=True)
        activation = _ACTIVATIONS[classifier.activation]
        hidden = [layer for weights in others for layer in (activation(), _linear(weights))]
        return [_linear(_composed(before, first)), *hidden]
    classes = len(classifier.classes_)
    if isinstance(classifier, SVC | NuSVC) and (classifier.kernel != "linear" or classes > 2):
        votes = [_WorstDuel(classes)] * (classes > 2)
        return [_linear(before), _Kernel(classifier), _linear(_duels(classifier)), *votes]
    weights = np.atleast_2d(_dense(classifier.coef_)).T
    return [_linear(_composed(before, (weights, classifier.intercept_)))]


def _duels(svm: Any) -> Affine:
    """From the kernel to a value for each pair of classes, out of libsvm's packed coefficients."""
    packed, owner = _dense(svm.dual_coef_), np.repeat(np.arange(len(svm.classes_)), svm.n_support_)
    pairs = combinations(range(len(svm.classes_)), 2)
    columns = [packed[b - 1] * (owner == a) + packed[a] * (owner == b) for a, b in pairs]
    return np.stack(columns, 1), svm.intercept_


class _Kernel(nn.Module):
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


class _WorstDuel(nn.Module):
    """A class that wins every duel wins the vote, and is the only one to score above 0."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def forward(self, duels: Tensor) -> Tensor:
        first, second = torch.triu_indices(self.classes, self.classes, 1, device=duels.device)
        table = duels.new_full((len(duels), self.classes, self.classes), torch.inf)
        table[:, first, second], table[:, second, first] = duels, -duels
        return table.amin(2)


class _Joined(nn.Module):
    def __init__(self, parts: list[list[nn.Module]]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(nn.Sequential(*layers) for layers in parts)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([part(x) for part in self.parts], 1)


def _composed(first: Affine, second: Affine) -> Affine:
    return first[0] @ second[0], first[1] @ second[0] + second[1]


def _linear(affine: Affine) -> nn.Linear:
    layer = nn.Linear(*affine[0].shape)
    layer.load_state_dict({"weight": torch.tensor(affine[0].T), "bias": torch.tensor(affine[1])})
    return layer


def _dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else np.asarray(values)
