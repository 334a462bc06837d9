"""An identity in place of the backward pass of a step (BPDA, Athalye et al. 2018)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, unfold

from ...runtime.memory import suppress_unless_out_of_memory
from .operations import Watcher, unwatched
from .straight_through import straight_through

_ENTRIES = ("linear", "convolution", "interpolate", "upsample", "pad", "batch_norm")
_LEAST_CORRELATION = 0.3
_SIDE = 5
_NOISE = 0.15
"""A share of the inputs' deviation."""


class PastPreprocessing(Watcher):
    """Whatever enters a layer and still looks like the input `x` gets the input's gradient.

    So it does not matter what lies between: inline code, numpy, or a loop that purifies.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self._x = x

    def call(self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        if name == "numpy":
            args = (args[0].detach(), *args[1:])
        elif name.startswith(_ENTRIES) and args and torch.is_grad_enabled():
            at = 1 if func.__name__.startswith("addmm") else 0  # which takes the bias first
            if not _is_own_loop(args[at]):
                args = (*args[:at], self._bridged(args[at]), *args[at + 1 :])
        return func(*args, **kwargs)

    def _bridged(self, entering: Tensor) -> Tensor:
        x = self._x
        if entering.numel() != x.numel() or not entering.is_floating_point():
            return entering
        one, other = (t.detach().flatten().float() for t in (entering, x))
        one, other = one - one.mean(), other - other.mean()
        shared = one @ other
        if not shared > _LEAST_CORRELATION * one.norm() * other.norm():
            return entering
        return straight_through(entering, shared / (other @ other) * x.reshape(entering.shape))


def _is_own_loop(entering: Tensor) -> bool:
    """Whether the model is about to take a gradient of its own there, as a purifier does."""
    node = entering.grad_fn
    while node is not None and not hasattr(node, "variable"):
        node = next((parent for parent, _ in node.next_functions if parent is not None), None)
    leaf = entering if entering.grad_fn is None else getattr(node, "variable", None)
    return leaf is not None and leaf.requires_grad and not hasattr(leaf, "is_attacked")


@contextmanager
def with_gradients_of(
    module: nn.Module, layers: Sequence[str], relaxed: bool, filters: Mapping[str, Tensor]
) -> Iterator[None]:
    """Each of `layers` gets the gradient of its `stand_in_forward`, its filter or the identity.

    With `relaxed` it gets that method's values too.
    """
    inputs: dict[nn.Module, Tensor] = {}
    kernels = {module.get_submodule(name): kernel for name, kernel in filters.items()}

    def before(layer: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        inputs[layer] = args[0]
        with torch._C.DisableTorchFunction():
            return args[0].detach().clone(), *args[1:]

    def after(layer: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
        x, own = inputs.pop(layer), own_stand_in(layer)
        if own is None:
            return straight_through(output, _filtered(x, kernels[layer]) if layer in kernels else x)
        soft = own(x.clone(), *args[1:])
        if relaxed:
            return soft
        if isinstance(output, Tensor):
            return straight_through(output, soft)
        pairs = zip(output, soft, strict=True)
        return type(output)(
            *(hard if hard is None else straight_through(hard, s) for hard, s in pairs)
        )

    with ExitStack() as hooks:
        for layer in map(module.get_submodule, layers):
            hooks.enter_context(layer.register_forward_pre_hook(before))
            hooks.enter_context(layer.register_forward_hook(after))
        yield


def own_stand_in(layer: nn.Module) -> Callable[..., Any] | None:
    return getattr(layer, "stand_in_forward", None)


def fitted_filter(layer: nn.Module, x: Tensor) -> Tensor:
    """The convolution that best predicts how the layer's output follows noise on images `x`.

    A median or JPEG ignores one pixel and follows a patch, which the identity does not know.
    """
    with torch.no_grad():
        noise = (x + _NOISE * x.std() * torch.randn_like(x).sign()).clamp(x.min(), x.max())
        change = (layer(noise.clone()) - layer(x.clone())).flatten()
        patches = unfold((noise - x).flatten(0, 1)[:, None], _SIDE, padding=_SIDE // 2)
        patches = patches.transpose(0, 1).flatten(1)
        gram = patches @ patches.T + 1e-6 * torch.eye(_SIDE**2, device=x.device)
        return torch.linalg.solve(gram, patches @ change).view(1, 1, _SIDE, _SIDE)


def _filtered(x: Tensor, kernel: Tensor) -> Tensor:
    with unwatched():
        return conv2d(x.flatten(0, 1)[:, None], kernel.to(x), padding=_SIDE // 2).reshape(x.shape)


def blocking_layers(module: nn.Module, x: Tensor) -> dict[str, Tensor]:
    """The innermost layers that keep the shape and pass no gradient, with their inputs."""
    calls: dict[str, Tensor] = {}

    def watch(name: str) -> Callable[..., None]:
        def seen(_layer: nn.Module, args: tuple[Any, ...], kwargs: Any, output: Any) -> None:
            floats = len(args) == 1 and not kwargs and all(map(_is_float, (*args, output)))
            if floats and args[0].shape == output.shape:
                calls.setdefault(name, args[0].clone())

        return seen

    with ExitStack() as hooks, torch.no_grad():
        for name, layer in module.named_modules():
            if not type(layer).__module__.startswith(("torch.", "bench.")):
                hooks.enter_context(layer.register_forward_hook(watch(name), with_kwargs=True))
        module(x.clone())
    found = [name for name, given in calls.items() if _blocks(module.get_submodule(name), given)]
    return {name: calls[name] for name in found if not any(n.startswith(f"{name}.") for n in found)}


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _blocks(layer: nn.Module, x: Tensor) -> bool:
    x = x.clone().requires_grad_()
    with suppress_unless_out_of_memory(Exception), torch.enable_grad():
        output = layer(x.clone())
        # A sum, since torch imports sympy to check `grad_outputs`, which takes half a second.
        (gradient,) = torch.autograd.grad((output * torch.randn_like(output)).sum(), x)
        return not (gradient.any() and gradient.isfinite().all())
    return True  # the probe has reported whatever is more than a cut graph
