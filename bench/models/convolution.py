"""A frozen convolution whose input gradient is a matrix product, folded back into an image.

On a CPU, torch's backward kernel is several times slower than that where there are few input
channels.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_FEW_CHANNELS = 4


def suits(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.in_channels <= _FEW_CHANNELS
        and not isinstance(layer.padding, str)
        and (layer.groups, layer.padding_mode) == (1, "zeros")
    )


class FrozenConvolution(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        tracked = x.requires_grad and torch.is_grad_enabled()
        return _Convolve.apply(x, self.layer) if tracked else self.layer(x)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: nn.Conv2d) -> Tensor:
        context.layer, context.size = layer, x.shape[2:]
        return layer(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer = context.layer
        patches = layer.weight.detach().flatten(1).T @ gradient.flatten(2)
        geometry = (layer.kernel_size, layer.dilation, layer.padding, layer.stride)
        return functional.fold(patches, context.size, *geometry), None
