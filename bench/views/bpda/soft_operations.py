"""Soft forms of hard operations, wherever in the model's code they stand.

A result of whole numbers or truth values cannot hold a gradient, so it carries a *shadow*: the soft
form of itself. The shadow follows it until it is a float again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .operations import Watcher, is_in_place, tensors_in
from .soft_indices import CASTS, MOVES, chosen, followed, ranking_of
from .straight_through import straight_through

SHARPNESSES = (4.0, 12.0, 32.0)
"""The values' spread, or their mean distance from a threshold, over the width of a soft step."""
STEPS = {"gt", "lt", "sign", "sgn", "heaviside", "argmax", "argmin", "topk", "max", "min"}
"""Those whose soft values differ from their hard ones."""
ORDERINGS = {"topk", "kthvalue", "sort", "argsort", "median", "quantile"}
_ROUNDINGS = {"round", "floor", "ceil", "trunc", "fix", "bernoulli"}
_ROUNDINGS |= {"fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine"}
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "truediv", "neg", "sum", "mean", "cumsum"}
_ON_SHADOWS = _ARITHMETIC | MOVES | {"clamp", "abs", "cat", "stack"}
_HARD = STEPS | ORDERINGS | _ROUNDINGS | CASTS | {"div", "floordiv"}
_HARD |= {"detach", "data", "register_hook", "numpy", "grad"}


class SoftOperations(Watcher):
    """Keeps the graph through `detach` and `no_grad`, and gives hard steps a slope.

    Outputs stay exactly as they are, unless `relaxed` puts the soft values in their place.
    """

    def __init__(self, relaxed: bool = False, sharpness: float = SHARPNESSES[0]) -> None:
        super().__init__()
        self.replaces_values, self._sharpness = relaxed, sharpness
        self.met: dict[str, None] = {}
        """The hard operations that the input passed through, in order."""

    def call(self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        tensors = tensors_in(args)
        carries = any(hasattr(t, "shadow") for t in tensors)
        usual = name not in _HARD and torch.is_grad_enabled()
        if not carries and (usual or not any(t.requires_grad for t in tensors)):
            return func(*args, **kwargs)
        if name in ("detach", "data"):
            self.met[name] = None
            return args[0]
        if name == "register_hook":  # which may put any gradient in the place of the true one
            self.met[name] = None
            return func(args[0], lambda _: None)
        if torch.is_grad_enabled():
            return self._with_graph(name, func, args, kwargs)
        self.met["no_grad"] = None
        with torch.inference_mode(False), torch.enable_grad():
            return self._with_graph(name, func, args, kwargs)

    def _with_graph(
        self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any
    ) -> Any:
        if is_in_place(func) and name in _ROUNDINGS:
            self.met[name] = None
            func(args[0].data, *args[1:], **kwargs)  # behind autograd's back
            return args[0]
        if copied := _on_a_copy(name, func, args):
            name, func, given = copied
            return args[0].copy_(self._with_graph(name, func, given, kwargs))
        if name in _ARITHMETIC and any(t.is_floating_point() for t in tensors_in(args)):
            args = [self._as_float(arg) for arg in args]  # as an exported graph does first
        if name == "numpy":
            return func(args[0].detach(), *args[1:], **kwargs)
        if func is torch.autograd.grad:  # the model's own; the attack needs that graph too
            kwargs = kwargs | {"retain_graph": True}
        result = func(*args, **kwargs)
        if name in ORDERINGS:
            self.met[name] = None
        if (ranking := ranking_of(name, args, kwargs, result)) and ranking.values.requires_grad:
            self.met[name] = None
            ranking.indices.shadow = chosen(ranking, self._sharpness)  # type: ignore[attr-defined]
            return result
        if is_in_place(func) or not isinstance(result, Tensor) or result is args[0]:
            return result
        soft = _on_shadows(name, func, args, kwargs, result)
        if soft is None and (soft := self._softened(name, args, kwargs, result)) is not None:
            self.met[name] = None
        if soft is None:
            return result
        if not result.is_floating_point():
            result.shadow = soft  # type: ignore[attr-defined]
            return result
        if self.replaces_values:
            return soft.to(result).expand_as(result).clone()
        return straight_through(result, soft)

    def _as_float(self, value: Any) -> Any:
        if not hasattr(value, "shadow") or value.shadow.ndim > value.ndim:
            return value
        return self._with_graph("float", Tensor.float, (value,), {})

    def _softened(
        self, name: str, args: Sequence[Any], kwargs: Any, result: Tensor
    ) -> Tensor | None:
        """The soft form of a hard operation on floats."""
        x = args[0]
        if not isinstance(x, Tensor) or not any(t.requires_grad for t in tensors_in(args)):
            return None
        if name in _ROUNDINGS or (name in CASTS and not result.is_floating_point()):
            return x
        if name == "floordiv" or (name == "div" and kwargs.get("rounding_mode")):
            return x / args[1]
        if name in ("sign", "sgn"):
            return 2 * self._step(x) - 1
        if name == "heaviside":
            return self._step(x)
        if name in ("gt", "lt") and len(args) == 2:
            return self._step(x - args[1] if name == "gt" else args[1] - x)
        return None

    def _step(self, above: Tensor) -> Tensor:
        return torch.sigmoid(self._sharpness * above / above.detach().abs().mean().clamp_min(1e-20))


def _on_a_copy(
    name: str, func: Callable[..., Any], args: Sequence[Any]
) -> tuple[str, Callable[..., Any], Sequence[Any]] | None:
    """An in-place change of floats by a shadow's carrier, as the same operation on a copy."""
    if not any(hasattr(t, "shadow") for t in tensors_in(args[1:])):
        return None
    if name in ("setitem", "index_put"):
        masks, value = tensors_in(args[1:2]), torch.as_tensor(args[2])
        fills = len(masks) == 1 and masks[0].shape == args[0].shape and value.numel() == 1
        if not (
            fills and masks[0].dtype == torch.bool and (name == "setitem" or is_in_place(func))
        ):
            return None
        name, args = "masked_fill", (args[0], masks[0], value.squeeze().to(args[0]))
    elif not (is_in_place(func) and name in ("add", "sub", "mul", "masked_fill", "scatter")):
        return None
    floats = args[0].is_floating_point()
    return (name, getattr(Tensor, name), (args[0].clone(), *args[1:])) if floats else None


def _on_shadows(
    name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any, result: Tensor
) -> Tensor | None:
    """The operation with shadows in place of the tensors that carry them."""
    carriers = [t for t in tensors_in(args) if hasattr(t, "shadow")]
    if not carriers:
        return None
    soft = [_shadow(arg) for arg in args]
    if any(t.shadow.ndim > t.ndim for t in carriers):
        return followed(name, func, args, kwargs, result)
    if name in ("where", "masked_fill") and len(args) == 3:
        if name == "masked_fill":
            soft = [soft[1], soft[2], soft[0]]
        elif func is Tensor.where:  # the method takes the condition second
            soft = [soft[1], soft[0], soft[2]]
        chance = soft[0].float()
        blend = chance * soft[1] + (1 - chance) * soft[2]
        return blend if blend.isfinite().all() else None
    if name in ("and", "or"):
        one, other = (torch.as_tensor(part).float() for part in soft)
        return one * other if name == "and" else one + other - one * other
    if name == "getitem" and any(hasattr(t, "shadow") for t in tensors_in(args[1:])):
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
    return 1 - soft[0] if name == "not" else soft[0] if name in CASTS else None


def _shadow(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_shadow, value))
    return getattr(value, "shadow", value)
