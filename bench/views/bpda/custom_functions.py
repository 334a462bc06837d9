"""The true gradient of an `autograd.Function`, whatever its own `backward` says."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.autograd.function import Function, FunctionCtx

from .operations import tensors_in, unwatched


def functions_among(steps: Iterable[Any]) -> tuple[type[Function], ...]:
    """The user's own, among the nodes of an autograd graph."""
    kinds = dict.fromkeys(step._forward_cls for step in steps if hasattr(step, "_forward_cls"))
    return tuple(kind for kind in kinds if not kind.__module__.startswith(("torch.", "bench.")))


@contextmanager
def differentiated(functions: Iterable[type[Function]]) -> Iterator[None]:
    """Autograd follows the `forward` of those functions.

    Their parts are replaced, not their `apply`, which models often keep under another name.
    """
    with ExitStack() as stack:
        for kind in functions:
            takes_context = kind.setup_context is Function.setup_context
            parts = {
                "forward": staticmethod(partial(_recorded, kind.forward, takes_context)),
                "setup_context": staticmethod(Function.setup_context),
                "_backward_cls": _Recorded._backward_cls,
            }
            stack.enter_context(patch.multiple(kind, **parts))
        yield


def _recorded(forward: Callable[..., Any], takes_context: bool, context: Any, *args: Any) -> Any:
    """Runs `forward` with autograd on, and keeps that graph for the backward pass."""
    unused: Any = FunctionCtx()
    unused.needs_input_grad = needed = context.needs_input_grad
    with unwatched():
        inputs = [arg.clone() if wanted else arg for arg, wanted in zip(args, needed, strict=True)]
        # It may work in place.
        copies = [arg.clone() if isinstance(arg, Tensor) else arg for arg in inputs]
    with torch.enable_grad():
        result = forward(unused, *copies) if takes_context else forward(*copies)
    outputs = result if isinstance(result, tuple) else (result,)
    context.inputs, context.outputs = inputs, outputs
    with unwatched():
        values = [one.detach().clone() if isinstance(one, Tensor) else one for one in outputs]
    return tuple(values) if isinstance(result, tuple) else values[0]


class _Recorded(Function):
    @staticmethod
    def backward(context: Any, *received: Any) -> tuple[Tensor | None, ...]:
        pairs = [
            (output, gradient)
            for output, gradient in zip(context.outputs, received, strict=True)
            if isinstance(output, Tensor) and output.requires_grad
        ]
        inputs = [one for one in tensors_in(context.inputs) if one.requires_grad]
        found: dict[int, Tensor] = {}
        if pairs:
            outputs, weights = zip(*pairs, strict=True)
            gradients = torch.autograd.grad(outputs, inputs, weights, True, allow_unused=True)
            found = dict(zip(map(id, inputs), gradients, strict=True))
        return tuple(found.get(id(one)) for one in context.inputs)
