"""Adam. torch's class imports its compiler, which takes longer than a small model trains."""

from itertools import compress
from typing import Any

import torch
from torch import nn
from torch.optim.adam import adam

_DEFAULTS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_DEFAULTS |= {"amsgrad": False, "maximize": False}


class Adam:
    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self.parameters = parameters
        self._means, self._squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        self._counts = [p.new_zeros((), dtype=torch.float32) for p in parameters]

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, rate: float) -> None:
        gradients: list[Any] = [parameter.grad for parameter in self.parameters]
        used = [gradient is not None for gradient in gradients]
        parts = self.parameters, gradients, self._means, self._squares, self._counts
        values, slopes, first, second, steps = ([*compress(part, used)] for part in parts)
        adam(values, slopes, first, second, [], steps, lr=rate, fused=True, **_DEFAULTS)
