"""Frozen convolutions in other forms, where on a CPU those beat torch's own kernels."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_FEW_CHANNELS = 4
_LANES = 16
_FEW_PIXELS = 4
_WIDEST_MATRIX = 2048


def faster(layer: nn.Module) -> nn.Module | None:
    """A stand-in for the layer, if it is a convolution that has one."""
    if type(layer) is not nn.Conv2d or isinstance(layer.padding, str):
        return None
    if (layer.groups, layer.padding_mode) != (1, "zeros"):
        return None
    side, stride = layer.kernel_size[0], layer.stride[0]
    square = (layer.kernel_size, layer.stride, layer.dilation) == (
        (side,) * 2,
        (stride,) * 2,
        (1, 1),
    )
    if square and (layer.in_channels <= _FEW_CHANNELS or (side, stride) == (4, 2)):
        return _Blockwise(layer)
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


class _Blockwise(_Frozen):
    """Its gradient is a plain convolution, whose channels are a block of the input's pixels.

    With few input channels or long strides, torch's backward kernel leaves most lanes idle.
    """

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__(layer)
        side, stride, channels = layer.kernel_size[0], layer.stride[0], layer.in_channels
        self._outputs = max(1, math.isqrt(_LANES // channels) // stride)
        """Along a block's side."""
        self._earlier = (side - 1) // stride
        """The outputs before a block whose windows reach into it."""
        windows = stride * (torch.arange(self._earlier + self._outputs) - self._earlier)
        taps = torch.arange(self._outputs * stride)[:, None] - windows
        taps = taps.where((taps >= 0) & (taps < side), side)  # past the kernel, at a zero
        weights = functional.pad(layer.weight.detach(), (0, 1, 0, 1))[:, :, taps][..., taps]
        # [out, in, row, window, column, window] to [row·column·in, out, window, window]
        weights = weights.permute(2, 4, 1, 0, 3, 5).flatten(0, 2)
        self._weights = weights.contiguous(memory_format=torch.channels_last)
        self._layouts: dict[torch.Size, tuple[int, Tensor]] = {}

    def pull_back(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        size = shape[2:]
        if size not in self._layouts:
            self._layouts[size] = self._layout(size, gradient.shape[2:])
        margin, places = self._layouts[size]
        weights = self._weights.to(gradient.dtype)
        blocks = functional.conv2d(gradient, weights, None, self._outputs, margin)
        pixels = blocks.permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, shape[1]))
        return pixels.index_select(1, places).unflatten(1, size).permute(0, 3, 1, 2)

    def _layout(self, size: torch.Size, outputs: torch.Size) -> tuple[int, Tensor]:
        """The padding at which the blocks cover the input, and where in them its pixels are."""
        stride, step, earlier = self.layer.stride[0], self._outputs, self._earlier
        ends = [int(self.layer.padding[axis]) + size[axis] for axis in (0, 1)]
        unseen = any(end > (n + earlier) * stride for end, n in zip(ends, outputs, strict=True))
        lead, block = step - 1 + unseen, step * stride
        down, across = ((n + earlier + 2 * lead) // step for n in outputs)
        places = torch.arange(down * across * block * block).view(down, across, block, block)
        places = places.transpose(1, 2).reshape(down * block, -1)[lead * stride :, lead * stride :]
        return earlier + lead, places[: ends[0], : ends[1]][-size[0] :, -size[1] :].flatten()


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
