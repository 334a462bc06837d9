"""The operators of the domain ai.onnx.ml in torch. Their lists of real numbers come as tensors."""

import itertools
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from .shape_operations import gather
from .values import Untranslatable, ints


def _linear_classifier(
    x: Tensor,
    *,
    coefficients: Tensor,
    intercepts: Tensor,
    post_transform: Literal["NONE", "LOGISTIC", "SOFTMAX"] = "NONE",
) -> tuple[None, Tensor]:
    """The label, which only onnxruntime gives, and the scores."""
    if len(intercepts) < 2:
        raise Untranslatable("the scores of a LinearClassifier of one row are not supported")
    scores = functional.linear(x, coefficients.reshape(len(intercepts), -1), intercepts)
    if post_transform == "NONE":
        return None, scores
    return None, scores.sigmoid() if post_transform == "LOGISTIC" else scores.softmax(1)


def _svm_classifier(
    x: Tensor,
    *,
    coefficients: Tensor,
    rho: Tensor,
    support_vectors: Tensor,
    vectors_per_class: list[int],
    kernel_params: Any = (0.0, 0.0, 0.0),
    kernel_type: Literal["LINEAR", "POLY", "RBF", "SIGMOID"] = "LINEAR",
) -> tuple[None, Tensor]:
    """A value for each pair of classes, which is positive where the first wins, as in LIBSVM."""
    vectors = support_vectors.reshape(sum(vectors_per_class), -1)
    kernel = functional.linear(x, vectors)
    gamma, offset, degree = kernel_params
    if kernel_type == "POLY":
        kernel = (gamma * kernel + offset) ** degree
    elif kernel_type == "SIGMOID":
        kernel = (gamma * kernel + offset).tanh()
    elif kernel_type == "RBF":
        distances = torch.cdist(x, vectors, compute_mode="donot_use_mm_for_euclid_dist")
        kernel = (-gamma * distances.square()).exp()
    kernels = kernel.split(vectors_per_class, 1)
    weights = coefficients.reshape(-1, len(vectors)).split(vectors_per_class, 1)
    pairs = itertools.combinations(range(len(vectors_per_class)), 2)
    duels = [kernels[i] @ weights[i][j - 1] + kernels[j] @ weights[j][i] for i, j in pairs]
    values = torch.stack(duels, 1) + rho
    return None, torch.cat([-values, values], 1) if len(duels) == 1 else values


def _normalizer(x: Tensor, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Tensor:
    if norm == "MAX":
        length = x.amax(1, keepdim=True)
    else:
        length = torch.linalg.vector_norm(x, 1 if norm == "L1" else 2, 1, keepdim=True)
    return x / length.where(length != 0, 1)


def _array_feature_extractor(x: Any, indices: Any) -> Any:
    chosen = gather(x, ints(indices), axis=-1)
    return chosen[None] if x.ndim == 1 else chosen


CLASSICAL: dict[str, Callable[..., Any]] = {
    "ArrayFeatureExtractor": _array_feature_extractor,
    "Binarizer": lambda x, *, threshold=0.0: (x > threshold).to(x.dtype),
    "LinearClassifier": _linear_classifier,
    "Normalizer": _normalizer,
    "SVMClassifier": _svm_classifier,
    "Scaler": lambda x, *, offset, scale: (x - offset) * scale,
}
