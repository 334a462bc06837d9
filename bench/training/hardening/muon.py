"""Muon (Jordan et al. 2024): momentum whose singular values are all set to 1.

A step of adversarial training costs many passes, and this makes far more of each than Adam does.
Each tensor moves in proportion to its own size, so one rate suits layers of any scale.
"""

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_BLOCK = 128
"""Rows that are orthogonalised together. More would take longer than a dense layer's passes."""
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
"""The authors'. They take every singular value above 0.002 to between 0.68 and 1.21."""
_DECAY = 0.2
"""Of matrices and kernels, for each unit of the rate. They would grow, and overfit, without it."""
_LEAST_SIZE = 1e-3
"""So that a tensor of zeros can move."""


class Muon:
    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self.parameters = parameters
        self.momenta = [torch.zeros_like(one) for one in parameters]
        self._sizes = [max(float(_size(one.detach())), _LEAST_SIZE) for one in parameters]

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Moves each tensor by up to that share of its first root mean square."""
        for parameter, momentum, size in zip(
            self.parameters, self.momenta, self._sizes, strict=True
        ):
            if parameter.grad is None or parameter.numel() == 0:
                continue
            momentum.lerp_(parameter.grad, 1 - _MOMENTUM)
            ahead = parameter.grad.lerp(momentum, _MOMENTUM)  # Nesterov's
            matrix = ahead.reshape(len(ahead) if ahead.ndim > 1 else 1, -1)
            if parameter.ndim > 1:
                parameter.mul_(1 - _DECAY * rate)
            parameter.sub_(orthogonalised(matrix).reshape(parameter.shape), alpha=rate * size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """With its singular values near to equal, at a root mean square of about 1 for full rank."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    return torch.cat([*map(_newton_schulz, matrix.split(_BLOCK))]) * matrix.shape[1] ** 0.5


def _newton_schulz(block: Tensor) -> Tensor:
    """It iterates on the small Gram matrix, and so goes through the long rows only twice."""
    block = block / block.abs().max().clamp_min(1e-30)
    block = block / block.norm().clamp_min(1)
    gram = block @ block.T
    product = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(_ITERATIONS):
        factor = _QUINTIC[0] * identity + _QUINTIC[1] * gram + _QUINTIC[2] * gram @ gram
        product, gram = factor @ product, factor @ gram @ factor
    return product @ block


def _size(tensor: Tensor) -> Tensor:
    return tensor.square().mean().sqrt().nan_to_num()
