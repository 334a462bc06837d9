"""A frozen convolution whose input gradient is itself a forward convolution.

On a CPU, torch's backward kernel is several times slower than its forward one where there are few
input channels.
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
        and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        and layer.stride[0] == layer.stride[1] < min(layer.kernel_size)
    )


class FrozenConvolution(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer
        self._padding = [int(size) for size in layer.padding]
        stride = layer.stride[0]
        height, width = (-size % stride for size in layer.kernel_size)
        weight = functional.pad(layer.weight.detach(), (0, width, 0, height))
        # An input pixel meets only the taps of its own phase, so each phase has its own channels.
        phases = functional.pixel_unshuffle(weight, stride).unflatten(1, (-1, stride**2))
        phases = phases.permute(2, 1, 0, 3, 4).flatten(0, 1).flip(2, 3)
        self.mirrored = nn.Buffer(phases.contiguous(memory_format=torch.channels_last))

    def forward(self, x: Tensor) -> Tensor:
        tracked = x.requires_grad and torch.is_grad_enabled()
        return _Convolve.apply(x, self) if tracked else self.layer(x)

    def input_gradient(self, gradient: Tensor, size: torch.Size) -> Tensor:
        stride = self.layer.stride[0]
        taps = self.mirrored.shape[2:]
        # Without a stride, the border that would only be cut off again is not computed.
        spared = [
            min(padding, count - 1) if stride == 1 else 0
            for padding, count in zip(self._padding, taps, strict=True)
        ]
        reach = [count - 1 - cut for count, cut in zip(taps, spared, strict=True)]
        full = functional.conv2d(gradient, self.mirrored, padding=reach)
        full = _interleaved(full, stride) if stride > 1 else full
        top, left = (p - cut for p, cut in zip(self._padding, spared, strict=True))
        bottom, right = size[2] + top - full.shape[2], size[3] + left - full.shape[3]
        if max(bottom, right) > 0:  # pixels past the last stride, which the layer never reads
            full = functional.pad(full, (0, max(right, 0), 0, max(bottom, 0)))
        return full[:, :, top : top + size[2], left : left + size[3]]


def _interleaved(phases: Tensor, stride: int) -> Tensor:
    """`pixel_shuffle` for channels sorted by phase, which it can copy in runs, not one by one."""
    batch, _, height, width = phases.shape
    runs = phases.permute(0, 2, 3, 1).reshape(batch, height, width, stride, -1).transpose(2, 3)
    return runs.reshape(batch, height * stride, width * stride, -1).permute(0, 3, 1, 2)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, frozen: FrozenConvolution) -> Tensor:
        context.frozen, context.size = frozen, x.shape
        return frozen.layer(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.frozen.input_gradient(gradient, context.size), None
