"""Soft forms of hard operations, wherever in the model's code they stand.

A result of whole numbers or truth values cannot hold a gradient, so it carries a *shadow*: the soft
form of itself. The shadow follows it until it is a float again.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .soft_indices import TEMPERATURE, chosen, followed
from .straight_through import straight_through

STEPS = {"gt", "ge", "lt", "le", "sign", "heaviside", "argmax", "argmin", "topk"}
"""Those whose soft values differ from their hard ones."""
_ROUNDINGS = {"round", "floor", "ceil", "trunc", "fix", "bernoulli"}
_ROUNDINGS |= {"fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine"}
_CASTS = {
    "to",
    "type",
    "type_as",
    "float",
    "double",
    "half",
    "long",
    "int",
    "short",
    "byte",
    "bool",
}
CHOICES = {"topk", "kthvalue", "sort", "argsort", "median", "quantile"}
_ON_SHADOWS = {
    *(
        "add",
        "sub",
        "rsub",
        "mul",
        "div",
        "truediv",
        "neg",
        "sum",
        "mean",
        "cumsum",
        "clamp",
        "abs",
    ),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "expand"),
    *("expand_as", "repeat", "contiguous", "clone", "cat", "stack", "getitem", "cpu"),
}
_SYNONYMS = {
    "radd": "add",
    "rmul": "mul",
    "invert": "not",
    "bitwise_not": "not",
    "logical_not": "not",
}
_SYNONYMS |= {f"{kind}_{op}": op for kind in ("logical", "bitwise") for op in ("and", "or")}
_SYNONYMS |= {"greater": "gt", "ge": "gt", "less": "lt", "le": "lt", "floor_divide": "floordiv"}


class SoftOperations(TorchFunctionMode):
    """Keeps the graph through `detach` and `no_grad`, and gives hard steps a slope.

    Outputs stay exactly as they are, unless `relaxed` puts the soft values in their place.
    """

    def __init__(self, relaxed: bool = False) -> None:
        super().__init__()
        self.relaxed = relaxed
        self.met: dict[str, None] = {}
        """The hard operations that the input passed through, in order."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs, typed = kwargs or {}, _name(func)
        tensors = _tensors(args)
        if not any(t.requires_grad or hasattr(t, "shadow") for t in tensors):
            return func(*args, **kwargs)
        name = _SYNONYMS.get(typed.strip("_"), typed.strip("_"))
        if name in ("detach", "data"):
            self.met[name] = None
            return args[0]
        with ExitStack() as stack:
            if not torch.is_grad_enabled():
                self.met["no_grad"] = None
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.enable_grad())
            in_place = typed.endswith("_") and not typed.endswith("__")
            if in_place and name in _ROUNDINGS:
                self.met[name] = None
                func(args[0].data, *args[1:], **kwargs)  # behind autograd's back
                return args[0]
            if name in ("numpy", "array"):
                return func(args[0].detach(), *args[1:], **kwargs)
            if func is torch.autograd.grad:  # the model's own; the attack needs that graph too
                kwargs = kwargs | {"retain_graph": True}
            result = func(*args, **kwargs)
            if name == "topk" and args[0].requires_grad:
                result.indices.shadow = chosen(name, args, kwargs, result.indices)
            if name in CHOICES:
                self.met[name] = None
            if in_place or not isinstance(result, Tensor) or result is args[0]:
                return result
            soft = _on_shadows(name, func, args, kwargs, result)
            if soft is None and (soft := _softened(name, args, kwargs, result)) is not None:
                self.met[typed.strip("_")] = None
            if soft is None:
                return result
            if not result.is_floating_point():
                result.shadow = soft  # type: ignore[attr-defined]
                return result
            return (
                soft.to(result).expand_as(result).clone()
                if self.relaxed
                else straight_through(result, soft)
            )


def is_relaxed() -> bool:
    """Whether soft values are being put in the place of hard ones. No such pass is judged."""
    modes = torch.overrides._get_current_function_mode_stack()
    return any(isinstance(mode, SoftOperations) and mode.relaxed for mode in modes)


def _name(func: Any) -> str:
    name = getattr(func, "__name__", "")
    return str(func.__self__.__name__ if name == "__get__" else name)


def _tensors(args: Sequence[Any]) -> list[Tensor]:
    flat = (item for arg in args for item in (arg if isinstance(arg, list | tuple) else (arg,)))
    return [item for item in flat if isinstance(item, Tensor)]


def _step(above: Tensor) -> Tensor:
    return torch.sigmoid(above / (TEMPERATURE * above.detach().abs().mean()).clamp_min(1e-20))


def _softened(name: str, args: Sequence[Any], kwargs: Any, result: Tensor) -> Tensor | None:
    """The soft form of a hard operation on floats."""
    x = args[0]
    if not isinstance(x, Tensor) or not any(t.requires_grad for t in _tensors(args)):
        return None
    if name in _ROUNDINGS or (name in _CASTS and not result.is_floating_point()):
        return x
    if name == "floordiv" or (name == "div" and kwargs.get("rounding_mode")):
        return x / args[1]
    if name in ("sign", "sgn"):
        return 2 * _step(x) - 1
    if name == "heaviside":
        return _step(x)
    if name in ("gt", "lt") and len(args) == 2:
        return _step(x - args[1] if name == "gt" else args[1] - x)
    return chosen(name, args, kwargs, result) if name in ("argmax", "argmin") else None


def _on_shadows(
    name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any, result: Tensor
) -> Tensor | None:
    """The operation with shadows in place of the tensors that carry them."""
    carriers = [t for t in _tensors(args) if hasattr(t, "shadow")]
    if not carriers:
        return None
    soft = [_shadow(arg) for arg in args]
    if any(t.shadow.ndim > t.ndim for t in carriers):
        return followed(name, func, args, kwargs, result)
    if name in ("where", "masked_fill") and len(args) == 3:
        if name == "masked_fill":
            soft = [soft[1], soft[2], soft[0]]
        elif func is not torch.where:  # the method takes the condition second
            soft = [soft[1], soft[0], soft[2]]
        chance = soft[0].float()
        blend = chance * soft[1] + (1 - chance) * soft[2]
        return blend if blend.isfinite().all() else None
    if name in ("and", "or"):
        one, other = (torch.as_tensor(part).float() for part in soft)
        return one * other if name == "and" else one + other - one * other
    if name == "getitem" and any(hasattr(t, "shadow") for t in _tensors(args[1:])):
        return None
    if name in _ON_SHADOWS:
        return func(*soft, **{key: value for key, value in kwargs.items() if key != "dtype"})
    if not hasattr(args[0], "shadow"):
        return None
    if name == "one_hot":
        levels = torch.arange(result.shape[-1], device=result.device)
        return (-(soft[0][..., None] - 0.5 - levels).square()).softmax(-1)
    if name in ("any", "all") and (args[1:] or kwargs):
        return (torch.amax if name == "any" else torch.amin)(*soft, **kwargs)
    return 1 - soft[0] if name == "not" else soft[0] if name in _CASTS else None


def _shadow(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_shadow, value))
    return getattr(value, "shadow", value)
