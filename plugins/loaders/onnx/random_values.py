"""ONNX's operators that draw random numbers. They give other draws than onnxruntime's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .values import as_tensor


def _like(x: Any) -> Tensor:
    return torch.empty_like(as_tensor(x), dtype=torch.float32)


def _normal(x: Any, *, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    return _like(x).normal_(mean, scale)


def _uniform(x: Any, *, low: float = 0.0, high: float = 1.0) -> Tensor:
    return _like(x).uniform_(low, high)


RANDOM: dict[str, Callable[..., Tensor]] = {
    "Bernoulli": lambda chances: torch.bernoulli(as_tensor(chances)),
    "RandomNormal": lambda *, shape, mean=0.0, scale=1.0: mean + scale * torch.randn(shape),
    "RandomNormalLike": _normal,
    "RandomUniform": lambda *, shape, low=0.0, high=1.0: low + (high - low) * torch.rand(shape),
    "RandomUniformLike": _uniform,
}
