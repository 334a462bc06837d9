"""A system as a graph of torch's own operators for any batch size, or the reason why it is none."""

import builtins
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode

from ...errors import NotApplicable, describe
from ...model.call_convention import resized
from ...model.classifier import Classifier
from ...model.copying import deep_copy
from ...model.torchscript_last_steps import has_script
from ...runtime.memory import is_out_of_memory
from ...runtime.precision import full_precision
from ...search.claim import as_shipped
from ...threat.output import as_output
from ..system import System

_EXAMPLE_BATCH = 3
"""torch takes a side of 0 or 1 for a constant."""
_OWN_NAMESPACES = ("aten", "prims", "higher_order")


class _Shipped(nn.Module):
    """Returns a plain dict, since a file that returned a `bench.Output` would need bench."""

    def __init__(self, system: nn.Module, needs_two: bool) -> None:
        super().__init__()
        self.system, self.needs_two = system, needs_two

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        # A model may write to its input, and the caller's tensor must stay as it is.
        if self.needs_two:
            output = as_output(self.system(torch.cat([x, x[:1]]))).map(lambda one: one[:-1])
        else:
            output = as_output(self.system(x.clone()))
        return {name: one.float() for name, one in output._asdict().items() if one is not None}


def trace(system: System, x: Tensor) -> ExportedProgram:
    """Traces a copy on the CPU, for inputs like `x` [B, ...]. Raises `NotApplicable`."""
    batches = {part.batches for part in system.modules() if isinstance(part, Classifier)}
    _refuse_by_kind(system, batches)
    cpu = torch.device("cpu")
    x = resized(x, _EXAMPLE_BATCH).to(cpu)
    with failing_as("torch.export cannot trace it"), full_precision(cpu), torch.no_grad():
        needs_two = any(fewest > 1 for fewest, _ in batches)
        shipped = _Shipped(deep_copy(system.module), needs_two).to(cpu).eval()
        with _RefusingAutograd():
            shipped(x)  # so that whatever is made on the first call is a real tensor
        # The example is stored in the file, so it must not be one of the user's samples.
        program = _export(shipped, torch.zeros_like(x))
    _require_any_batch(program)
    for graph in program.graph_module.modules():
        if isinstance(graph, fx.GraphModule):
            for node in graph.graph.nodes:
                _refuse_custom_operator(node)
                node.meta.pop("stack_trace", None)  # it holds the user's paths and source lines
    return program


def _export(module: nn.Module, x: Tensor) -> ExportedProgram:
    try:
        with as_shipped(), _symbolic_len():
            return torch.export.export(module, (x,), dynamic_shapes=({0: Dim.AUTO},), strict=False)
    except NotApplicable as reason:  # from a loader, which says the same to a certifier
        raise NotApplicable(
            f"like a certificate, a file needs an exact torch version of the model ({reason})"
        ) from reason


@contextmanager
def failing_as(failure: str) -> Iterator[None]:
    """Turns an exporter's exception into a reason, and holds back the pages that it prints."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    except NotApplicable:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise NotApplicable(f"{failure} ({_cause(error)})") from error
    finally:
        logging.disable(level)


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    if type(error).__name__ == "GuardOnDataDependentSymNode":
        return "its Python code branches on a tensor's values; use torch.where or torch.cond"
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {describe(NotApplicable(first_line)).rstrip('.')}"


def _refuse_by_kind(system: System, batches: set[tuple[int, int | None]]) -> None:
    if system.draws or not system.repeatable:
        raise NotApplicable("it is randomised, so no file can be shown to give the same answers")
    if "batch-dependent" in system.info.findings:
        raise NotApplicable("its answers depend on the rest of the batch, and a file takes any")
    if fixed := next((most for _, most in batches if most), None):
        raise NotApplicable(f"the model takes only batches of {fixed}, and a file takes any")
    if has_script(system):
        raise NotApplicable("torch.export cannot trace TorchScript, only the plain module")


class _RefusingAutograd(TorchFunctionMode):
    """torch.export would fail with an obscure error, or store the example's gradient."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
            raise NotApplicable("it computes gradients to answer, and a file has no autograd")
        return func(*args, **(kwargs or {}))


@contextmanager
def _symbolic_len() -> Iterator[None]:
    """Python's `len(x)` must be an int, which would fix the batch size. `x.shape[0]` need not.

    torch.export replaces `min` and `max` in the same way.
    """
    plain = builtins.len

    def length(sized: Any) -> int:
        return sized.shape[0] if isinstance(sized, Tensor) and sized.ndim else plain(sized)

    with patch("builtins.len", length):
        yield


def _require_any_batch(program: ExportedProgram) -> None:
    (name,) = program.graph_signature.user_inputs
    batch = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape[0]
    sizes = None if isinstance(batch, int) else program.range_constraints.get(batch.node.expr)
    # torch writes "any size" as "from 2 up", and then lets 1 through as well.
    if sizes is None or sizes.lower > 2 or sizes.upper.is_Integer:
        raise NotApplicable(
            "its code fixes the batch size, as a loop over the samples or int(x.shape[0]) does"
        )


def _refuse_custom_operator(node: fx.Node) -> None:
    namespace = getattr(node.target, "namespace", None)
    if node.op == "call_function" and namespace not in (None, *_OWN_NAMESPACES):
        raise NotApplicable(f"it calls {node.target}, which needs a library beside the file")
