"""From a module, with its hooks, to a `Network` that is checked against it."""

import contextlib
import io
import logging
import operator
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.node import map_aggregate

import bench

from .activations.entries import activations_of, curve_of
from .gates import gated
from .layer_builder import Affine, Builder
from .network import Network
from .operations import MOVES, RULES, SHAPE_ONLY
from .trace_check import Outputs, check_trace
from .trace_hazards import run_leaky

# Tracing a larger model would take long, only to find it too large to bound.
MOST_PARAMETERS = 10_000_000

Activations = dict[str, bench.Activation]


def trace_network(claim: bench.Claim, with_margin: bool) -> Network:
    """Traces the model into a network from a flat input to the scores, and then any margin."""
    if (size := sum(weight.numel() for weight in claim.model.parameters())) > MOST_PARAMETERS:
        raise bench.NotApplicable(
            f"the model is too large: it has {size:,} parameters, and the most is "
            f"{MOST_PARAMETERS:,}"
        )
    module, x = Outputs(claim, with_margin), claim.x[:1]
    module(x)  # so that a fault of the model's own is not taken for one of tracing
    try:
        program = _exported(module, x.clone())
    except _BranchesOnValues as error:
        with claim.traced():
            run_leaky(module, x, ())  # which refuses if they are the input's
        cause = "the model's Python code branches on a parameter or buffer. Make it a plain number"
        raise bench.NotApplicable(cause) from error
    network = _network(program, x.shape, activations_of(claim))
    check_trace(claim, module, partial(_run, program), network)
    return network


class _BranchesOnValues(Exception):
    pass


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silences torch, which prints and logs whole graphs when it cannot trace."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _exported(module: nn.Module, x: Tensor) -> torch.export.ExportedProgram:
    try:
        with _quiet():
            program = torch.export.export(module, (x,), strict=False)
            schemas = [getattr(node.target, "_schema", None) for node in program.graph.nodes]
            if any(schema is not None and schema.is_mutable for schema in schemas):
                # With no decompositions this only rewrites what works in place, views included.
                program = program.run_decompositions({})
    except bench.NotApplicable:  # a loaded model's own reason
        raise
    except Exception as error:
        kind, first_line = type(error).__name__, str(error).strip().partition("\n")[0]
        if "DataDependent" in kind:
            raise _BranchesOnValues from error
        cause = f"torch.export cannot trace the model ({kind}: {first_line[:200]})"
        if ".numpy()" in first_line:
            cause = "torch.export cannot trace the model, as it leaves torch for NumPy"
        if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
            cause = "torch.export cannot trace the model, as it is TorchScript. Give the module"
        raise bench.NotApplicable(cause) from error
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in program.graph_signature.output_specs):
        raise bench.NotApplicable("the model changes its own state when it runs")
    return program


def _arguments(program: torch.export.ExportedProgram, x: Tensor | Affine) -> dict[str, Any]:
    stored = {**program.state_dict, **program.constants}
    return {
        spec.arg.name: x if spec.kind == InputKind.USER_INPUT else stored[spec.target]
        for spec in program.graph_signature.input_specs
    }


def _run(program: torch.export.ExportedProgram, x: Tensor) -> Tensor:
    return program.graph_module(*_arguments(program, x).values())[0]


def _network(
    program: torch.export.ExportedProgram, shape: torch.Size, activations: Activations
) -> Network:
    build = Builder(shape)
    values = _arguments(program, build.input)
    *nodes, last = program.graph.nodes
    needed = {last}
    for node in reversed(nodes):
        if not needed.isdisjoint(node.users):
            needed.add(node)
    for node in nodes:
        if node in needed and node.op == "call_function":
            value = _evaluated(build, node, values, activations)
            shared = isinstance(value, Affine) and len(needed.intersection(node.users)) > 1
            values[node.name] = build.stored(value) if shared else value
    output = values[last.all_input_nodes[0].name]
    if not isinstance(output, Affine):
        raise bench.NotApplicable("the traced graph does not depend on the input")
    return build.network(output)


def _evaluated(
    build: Builder, node: fx.Node, values: dict[str, Any], activations: Activations
) -> Any:
    operation: Any = node.target
    name = operation.__name__.partition(".")[0]
    if operation is operator.getitem:
        parts, position = values[node.all_input_nodes[0].name], node.args[1]
        if position not in range(len(parts)):
            raise _unsupported(f"{node.all_input_nodes[0].name} with indices")
        return parts[position]
    namespace = getattr(operation, "namespace", "")
    if f"{namespace}.{name}" in activations:  # a library's own operator
        name = f"{namespace}.{name}"
    elif namespace != "aten":
        raise _unsupported(name)
    idle = name.endswith("dropout") and not node.args[2]
    if torch.Tag.nondeterministic_seeded in operation.tags and not idle:
        raise bench.NotApplicable(f"the operation '{name}' can be random, and is not supported")
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda known: values[known.name])
    variables = [v for n in node.all_input_nodes if isinstance(v := values[n.name], Affine)]
    variables = list(dict.fromkeys(variables))

    def call(*placeholders: Tensor) -> Any:
        given = dict(zip(variables, placeholders, strict=True))
        positional, named = _changed((args, kwargs), given.__getitem__)
        return operation(*positional, **named)

    if not variables:
        return operation(*args, **kwargs)
    if name in SHAPE_ONLY:
        example = node.all_input_nodes[0].meta["val"]
        blank = torch.zeros(example.shape, dtype=example.dtype, device=example.device)
        return operation(blank, *args[1:], **kwargs)
    made, result = node.meta["val"], None
    first = made[0] if isinstance(made, list | tuple) else made
    if getattr(first, "dtype", None) not in (torch.float32, torch.float64):
        raise _unsupported(name)
    if name in MOVES and operation is not torch.ops.aten.view.dtype:
        if first is made:
            return build.rearranged(call, *variables)
        return [build.rearranged(lambda x, i=i: call(x)[i], *variables) for i in range(len(made))]
    rest = operation._schema.arguments[len(args) :]
    every: tuple[Any, ...] = (*args, *(kwargs.get(one.name, one.default_value) for one in rest))
    if name in activations:
        plain = all(isinstance(one, int | float | str | None) for one in every[1:])
        if plain and (curve := curve_of(activations[name], operation, every[1:])):
            result = build.activated(every[0], curve)
    elif name in RULES:
        result = RULES[name](build, *_changed(every, lambda variable: variable))
    if result is None and name == "mul":
        result = gated(build, node, values)
    if result is None:
        raise _unsupported(name)
    return result


def _changed(arguments: Any, placeholder: Callable[[Affine], Any]) -> Any:
    """The arguments with each variable replaced, and the constants in float64 on the CPU."""

    def change(value: Any) -> Any:
        if isinstance(value, Tensor):
            return (
                value.detach().cpu().to(torch.float64 if value.is_floating_point() else value.dtype)
            )
        return placeholder(value) if isinstance(value, Affine) else value

    return map_aggregate(arguments, change)


def _unsupported(name: str) -> bench.NotApplicable:
    return bench.NotApplicable(f"the operation '{name}' is not supported")
