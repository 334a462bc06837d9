"""A differentiable float32 copy of a quantised model.

Eager and FX quantisation both come down to the operations in `torch.ops.quantized`. The copy runs
the model's own code, with a float operation on the same weights in place of each of those.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..model.copying import deep_copy
from .bpda.operations import Watcher
from .bpda.torchscript import graph_of

# A value beyond a layer's range keeps some slope, or a saturated logit could never be moved.
_SLOPE_WHEN_SATURATED = 0.1
_SCRIPTED_TYPES = {12: torch.qint8, 13: torch.quint8, 14: torch.qint32}
"""TorchScript's numbers for them."""
_NAME = re.compile(r"quantized::(leaky_relu|\w+?)(?:_(relu|leaky_relu|tanh))?(_dynamic(?:_fp16)?)?")


def float_copy(module: nn.Module) -> nn.Module | None:
    """None if `module` has no quantised layer."""
    return _FloatCopy(deep_copy(module)) if any(map(is_quantised, module.modules())) else None


def is_quantised(layer: nn.Module) -> bool:
    if isinstance(layer, torch.jit.ScriptModule):
        return hasattr(layer, "forward") and "quantized::" in str(graph_of(layer))
    if isinstance(layer, torch.fx.GraphModule):
        return any(node.target is torch.quantize_per_tensor for node in layer.graph.nodes)
    return any(
        re.match(r"torch\.ao\.nn\.(intrinsic\.)?quantized\.", kind.__module__)
        and not kind.__name__.endswith("FloatFunctional")
        for kind in type(layer).__mro__
    )


class _FloatCopy(nn.Module):
    def __init__(self, quantised: nn.Module) -> None:
        super().__init__()
        self.quantised = quantised
        self._unpacked: dict[Any, Any] = {}
        for layer in quantised.modules():
            if isinstance(layer, nn.ELU) and is_quantised(layer):  # it refuses floats itself
                layer.__class__ = nn.ELU

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_unpacked": {}}  # a copy packs its weights anew

    def forward(self, x: Tensor) -> Any:
        with _InFloat(self._unpacked):
            return self.quantised(x)


class _InFloat(Watcher):
    def __init__(self, unpacked: dict[Any, Any]) -> None:
        super().__init__()
        self._unpacked = unpacked

    def call(self, name: str, func: Any, args: Sequence[Any], kwargs: Any) -> Any:
        values, operator = [*args, *kwargs.values()], getattr(func, "overloadpacket", func)
        if parts := _NAME.fullmatch(getattr(operator, "_qualified_op_name", "")):
            if kwargs:
                order = [argument.name for argument in operator.default._schema.arguments]
                values = [*args, *(kwargs[key] for key in order if key in kwargs)]
            return self._operation(parts[1], parts[2], bool(parts[3]), values)
        if name == "quantize_per_tensor":
            x, scale, zero, dtype = values
            return _within_range(x, scale, zero, _SCRIPTED_TYPES.get(dtype, dtype))
        if name in ("quantize_per_tensor_dynamic", "quantize_per_channel"):
            return values[0]
        if name == "dequantize" and not values[0].is_quantized:
            return values[0]
        if name in ("quantized_lstm", "quantized_gru"):
            x, state, cells, _, *options = args
            weights = [part for cell in cells for part in self._once(_cell_weights, cell)]
            return getattr(torch, name.removeprefix("quantized_"))(
                x, state, weights, True, *options
            )
        return func(*args, **kwargs)

    def _operation(self, name: str, fused: str | None, dynamic: bool, values: list[Any]) -> Tensor:
        slope = [values.pop()] if fused == "leaky_relu" else []
        ranged = not dynamic and name not in ("relu6", "add_scalar", "mul_scalar")
        given, limits = (values[:-2], values[-2:]) if ranged else (values, None)
        if name == "linear" or name.startswith("conv"):
            *inputs, packed = given[:2] if dynamic else given
            # A convolution may be fused with the sum of a residual block.
            result = sum(inputs[1:], self._once(partial(_layer, name), packed)(inputs[0]))
        elif name in _OPERATIONS:
            result = _OPERATIONS[name](*given)
        else:
            raise NotImplementedError(f"the quantised operation {name} has no float copy")
        result = getattr(functional, fused)(result, *slope) if fused else result
        return _within_range(result, *limits) if limits else result

    def _once(self, unpack: Callable[[Any], Any], packed: Any) -> Any:
        if id(packed) not in self._unpacked:
            self._unpacked[id(packed)] = packed, unpack(packed)  # held, so that the id stays its
        return self._unpacked[id(packed)][1]


def _within_range(x: Tensor, scale: Any, zero: Any, dtype: torch.dtype = torch.uint8) -> Tensor:
    """`x` cut off where its integers would end, but not rounded to them."""
    integers = torch.iinfo(dtype)
    low, high = (float(scale) * (end - int(zero)) for end in (integers.min, integers.max))
    cut = x.detach().clamp(low, high)
    return cut + (x - x.detach()) * torch.where(cut == x, 1.0, _SLOPE_WHEN_SATURATED)


def _layer(name: str, packed: Any) -> Callable[[Tensor], Tensor]:
    if name == "linear":
        weight, bias = _linear_weights(packed)
        return partial(functional.linear, weight=weight, bias=bias)
    weight, bias = packed.unpack()
    options = {key: getattr(packed, key)() for key in ("stride", "padding", "dilation")}
    options |= {"output_padding": packed.output_padding()} if "transpose" in name else {}
    weight = weight.dequantize()
    if name.endswith("1d"):  # packed as a 2D convolution of height 1
        weight, options = weight.squeeze(2), {key: sizes[-1:] for key, sizes in options.items()}
    convolution = getattr(functional, name.removesuffix("_add"))
    bias = None if bias is None else bias.detach()
    return partial(convolution, weight=weight, bias=bias, groups=packed.groups(), **options)


def _linear_weights(packed: Any) -> tuple[Tensor, Tensor | None]:
    weight, bias = packed.__getstate__()[0][:2]
    return weight.dequantize(), None if bias is None else bias.detach()


def _cell_weights(cell: Any) -> list[Tensor]:
    """A recurrent layer's two weights, then its two biases."""
    pairs = [_linear_weights(packed) for packed in cell.__getstate__()[0][4]]
    biases = [weight.new_zeros(len(weight)) if bias is None else bias for weight, bias in pairs]
    return [weight for weight, _ in pairs] + biases


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> Tensor:
    return functional.batch_norm(x, mean, variance, weight, bias, eps=eps)


_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("add", "add_scalar"), torch.add),
    **dict.fromkeys(("mul", "mul_scalar"), torch.mul),
    **dict.fromkeys(("batch_norm", "batch_norm1d", "batch_norm2d", "batch_norm3d"), _batch_norm),
    **{name: getattr(torch, name) for name in ("cat", "matmul", "sigmoid", "softmax")},
    **{name: getattr(functional, name) for name in ("group_norm", "hardswish", "layer_norm")},
    "instance_norm": lambda x, w, b, eps: functional.instance_norm(x, weight=w, bias=b, eps=eps),
    "leaky_relu": lambda x, slope, _inplace: functional.leaky_relu(x, slope),
    "prelu": lambda x, weight: functional.prelu(x, weight.dequantize()),
    "relu6": lambda x, _inplace=False: functional.relu6(x),
}
