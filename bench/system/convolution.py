"""Frozen convolutions in other forms, where on a CPU those beat torch's own kernels."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_FEW_CHANNELS = 4
_FEW_PIXELS = 4
_WIDEST_MATRIX = 2048


def faster(layer: nn.Module) -> nn.Module | None:
    """A stand-in for the layer, if it is a convolution that has one."""
    if type(layer) is not nn.Conv2d or isinstance(layer.padding, str):
        return None
    if (layer.groups, layer.padding_mode) != (1, "zeros"):
        return None
    if layer.dilation == (1, 1) and (layer.kernel_size, layer.stride) == ((4, 4), (2, 2)):
        return _Halving(layer)
    if layer.in_channels <= _FEW_CHANNELS:
        return _Thin(layer)
    if (layer.kernel_size, layer.padding) == ((1, 1), (0, 0)):
        return _Pointwise(layer)
    return _DenseWhenSmall(layer)


class _Frozen(nn.Module):
    """Gives the gradient of its input alone."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer

    def __getattr__(self, name: str) -> Any:
        """Models read a convolution's attributes, such as `in_channels`."""
        if name.startswith("_"):  # copy and pickle look for their own methods
            raise AttributeError(name)
        layer = super().__getattr__("layer")
        return layer if name == "layer" else getattr(layer, name)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.layer.weight.dtype) if torch.is_autocast_enabled("cpu") else x
        tracked = x.requires_grad and torch.is_grad_enabled()
        return _Convolve.apply(x, self) if tracked else self.convolve(x)

    def convolve(self, x: Tensor) -> Tensor:
        return self.layer(x)

    def pull_back(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        raise NotImplementedError


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, frozen: _Frozen) -> Tensor:
        context.frozen, context.shape = frozen, x.shape
        return frozen.convolve(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.frozen.pull_back(gradient, context.shape), None


class _Thin(_Frozen):
    """With few input channels, torch's backward kernel is several times slower than folding."""

    def pull_back(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        layer: Any = self.layer
        patches = layer.weight.detach().flatten(1).T @ gradient.flatten(2)
        geometry = (layer.kernel_size, layer.dilation, layer.padding, layer.stride)
        return functional.fold(patches, shape[2:], *geometry)


class _Halving(_Frozen):
    """A 4×4 kernel in steps of 2. Its gradient is a plain convolution for each of four phases."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__(layer)
        # [out, in, tap, phase, tap, phase] to [phase, phase, in, out, tap, tap]
        taps = layer.weight.detach().unflatten(3, (2, 2)).unflatten(2, (2, 2)).flip(2, 4)
        phases = taps.permute(3, 5, 1, 0, 2, 4).flatten(0, 2)
        self._phases = phases.contiguous(memory_format=torch.channels_last)

    def pull_back(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        phases = functional.conv2d(gradient, self._phases.to(gradient.dtype), padding=1).permute(
            0, 2, 3, 1
        )
        padded = phases.unflatten(3, (2, -1)).transpose(2, 3).flatten(1, 2).flatten(2, 3)
        padded = padded.unflatten(2, (-1, shape[1])).permute(0, 3, 1, 2)
        (top, left), (height, width) = map(int, self.layer.padding), padded.shape[2:]
        return functional.pad(
            padded, (-left, shape[3] + left - width, -top, shape[2] + top - height)
        )


class _Pointwise(_Frozen):
    """A 1×1 kernel, whose weights torch would reorder in every pass."""

    def convolve(self, x: Tensor) -> Tensor:
        x = self._strided(x)
        shape = (len(x), self.layer.out_channels, *x.shape[2:])
        return _product(x, self.layer.weight.flatten(1).T, self.layer.bias, shape)

    def pull_back(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        seen = (*shape[:2], *gradient.shape[2:])
        part = _product(gradient, self.layer.weight.flatten(1), None, seen)
        if seen == shape:
            return part
        whole = torch.empty(shape, dtype=part.dtype, memory_format=torch.channels_last).zero_()
        self._strided(whole).copy_(part)
        return whole

    def _strided(self, x: Tensor) -> Tensor:
        return x[:, :, :: self.layer.stride[0], :: self.layer.stride[1]]


class _DenseWhenSmall(_Frozen):
    """On a few pixels, most of a kernel meets padding, and the whole map is one smaller matrix."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__(layer)
        self._maps: dict[tuple[torch.Size, torch.dtype], tuple[Tensor, Tensor, torch.Size]] = {}

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.shape[2:].numel()
        width = pixels * max(self.layer.in_channels, self.layer.out_channels)
        small = pixels <= _FEW_PIXELS and width <= _WIDEST_MATRIX
        return super().forward(x) if small else self.layer(x)

    def convolve(self, x: Tensor) -> Tensor:
        matrix, bias, shape = self._map(x.shape[1:])
        return _product(x, matrix, bias, (len(x), *shape))

    def pull_back(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        return _product(gradient, self._map(shape[1:])[0].T, None, shape)

    def _map(self, shape: torch.Size) -> tuple[Tensor, Tensor, torch.Size]:
        """The matrix and the bias, read off the answers to unit inputs, and the output's shape."""
        layer, dtype = self.layer, self.layer.weight.dtype
        if (key := (shape, dtype)) not in self._maps:
            units = torch.eye(shape.numel(), dtype=dtype).view(-1, *shape[1:], shape[0])
            units = units.permute(0, 3, 1, 2)
            answers = functional.conv2d(
                units, layer.weight.detach(), None, layer.stride, layer.padding, layer.dilation
            )
            bias = layer(torch.zeros(1, *shape, dtype=dtype)).detach().permute(0, 2, 3, 1).flatten()
            self._maps[key] = answers.permute(0, 2, 3, 1).flatten(1), bias, answers.shape[1:]
        return self._maps[key]


def _product(x: Tensor, matrix: Tensor, bias: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    """`x`, read channels last, times `matrix`. No view, so that later layers may work in place."""
    out = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
    rows = x.permute(0, 2, 3, 1).reshape(-1, len(matrix))
    flat = out.permute(0, 2, 3, 1).view(-1, matrix.shape[1])
    if bias is None:
        torch.mm(rows, matrix, out=flat)
    else:
        torch.addmm(bias, rows, matrix, out=flat)
    return out
