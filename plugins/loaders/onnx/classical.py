"""The operators of the domain ai.onnx.ml in torch. Their lists of real numbers come as tensors."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from .shape_operations import gather
from .values import Untranslatable

Kernel = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]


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


def _linear_regressor(
    x: Tensor, *, coefficients: Tensor, intercepts: Tensor | None = None, targets: int = 1
) -> Tensor:
    return functional.linear(x, coefficients.reshape(targets, -1), intercepts)


def _kernel(x: Tensor, vectors: Tensor, kind: Kernel, parameters: Any) -> Tensor:
    """[B, vectors]"""
    gamma, offset, degree = parameters
    if kind == "RBF":
        distances = torch.cdist(x, vectors, compute_mode="donot_use_mm_for_euclid_dist")
        return (-gamma * distances.square()).exp()
    products = functional.linear(x, vectors)
    if kind == "LINEAR":
        return products
    products = gamma * products + offset
    return products**degree if kind == "POLY" else products.tanh()


def _svm_regressor(
    x: Tensor,
    *,
    coefficients: Tensor,
    rho: Tensor,
    n_supports: int = 0,
    support_vectors: Tensor | None = None,
    kernel_params: Any = (0.0, 0.0, 0.0),
    kernel_type: Kernel = "LINEAR",
) -> Tensor:
    if n_supports and support_vectors is not None:
        x = _kernel(x, support_vectors.reshape(n_supports, -1), kernel_type, kernel_params)
    return functional.linear(x, coefficients[None], rho)


def _svm_classifier(
    x: Tensor,
    *,
    coefficients: Tensor,
    rho: Tensor,
    support_vectors: Tensor,
    vectors_per_class: list[int],
    kernel_params: Any = (0.0, 0.0, 0.0),
    kernel_type: Kernel = "LINEAR",
) -> tuple[None, Tensor]:
    """A value for each pair of classes, which is positive where the first wins, as in LIBSVM."""
    vectors = support_vectors.reshape(sum(vectors_per_class), -1)
    kernels = _kernel(x, vectors, kernel_type, kernel_params).split(vectors_per_class, 1)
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


def _imputer(x: Tensor, *, imputed_value_floats: Tensor, replaced_value_float: float = 0) -> Tensor:
    missing = x.isnan() if math.isnan(replaced_value_float) else x == replaced_value_float
    return torch.where(missing, imputed_value_floats, x)


def _array_feature_extractor(x: Any, indices: Any) -> Any:
    chosen = gather(x, indices.reshape(-1), axis=-1)
    return chosen[None] if x.ndim == 1 else chosen


CLASSICAL: dict[str, Callable[..., Any]] = {
    "ArrayFeatureExtractor": _array_feature_extractor,
    "Binarizer": lambda x, *, threshold=0.0: (x > threshold).to(x.dtype),
    "Imputer": _imputer,
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "Normalizer": _normalizer,
    "SVMClassifier": _svm_classifier,
    "SVMRegressor": _svm_regressor,
    "Scaler": lambda x, *, offset, scale: (x - offset) * scale,
}
