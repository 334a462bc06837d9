"""Runs an ONNX graph with torch, node by node."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from onnx import GraphProto, NodeProto, TensorProto, helper
from torch import Tensor, nn

from .classical import CLASSICAL
from .graphs import Graph, read_by
from .node_dispatch import OPERATORS, Step, step_of
from .quantisation import DYNAMIC
from .random_values import RANDOM
from .shape_operations import MOVES, reshape_any_batch
from .values import HALVES, REALS, Untranslatable, type_name

_SETTINGS = {"Resize": 2, "Dropout": 2}
"""Inputs that decide what an operator does. They stay arrays, which tracing can read."""
_READS_WHOLE_NUMBERS = ("Shape", "Size", "DequantizeLinear")


class Translation(nn.Module):
    """From the graph's input to some of its values.

    `inexact` says why these are only near to onnxruntime's, if they are. That is enough for a
    gradient, and not for a certificate.
    """

    def __init__(self, graph: Graph, name: str, dtype: str, outputs: Sequence[str]) -> None:
        super().__init__()
        self.input, self.outputs = name, tuple(outputs)
        self.inexact = "it computes in float16" if dtype == "float16" else ""
        self.freed_of: int | None = None
        """A fixed batch size. A reshape to it keeps the batch that it is given instead."""
        self.integer_kernels = False
        """Whether it has 8-bit products. They saturate on some processors, and are then far off."""
        self.branches = False
        """Whether its input may decide which nodes run, for the whole batch at once."""
        self.arrays: dict[str, Any] = {"": None}
        self.tensors: dict[str, str] = {}
        self.steps: list[Step] = []
        self.weights: list[dict[str, str]] = []
        """For each step, the attributes that are stored as tensors."""
        self.bodies = nn.ModuleDict()
        """The graphs in the attributes of If and Loop."""
        self.arguments = [value.name for value in graph.model.graph.input]
        self.whole = set() if dtype.startswith("float") else {name}
        """The whole numbers that are held as real ones, so that they have a gradient."""
        for node in graph.needed(outputs):
            if node.op_type != "Constant":
                step = self._on_reals(step_of(node, graph.opsets), set(read_by(node)), graph)
                self._append(self._with_bodies(step, node, graph), graph)
        for output in outputs:
            self._store(output, graph.constant(output))

    def _on_reals(self, step: Step, read: set[str], graph: Graph) -> Step:
        """Tracks quantised values, and notes steps that floats would not reproduce exactly."""
        to = step.attributes["to"] if step.operator == "Cast" else None
        if to in HALVES:
            self.inexact = f"it has a Cast to {type_name(to)}"
        if step.operator in RANDOM:
            self.inexact = "it draws random numbers"
        if _runs_on_integers(step, graph):
            self.inexact, self.integer_kernels = "it multiplies quantised values", True
            return step
        if step.operator == "QuantizeLinear":
            self.whole.update(step.outputs)
        if self.whole.isdisjoint(read) or step.operator in _READS_WHOLE_NUMBERS:
            return step
        if to in (*REALS, *HALVES, TensorProto.BOOL):
            return step
        self.whole.update(step.outputs)
        if to in (TensorProto.INT64, TensorProto.INT32) or _keeps_its_type(step, graph):
            return replace(step, operator="Identity", attributes={})
        if step.operator not in MOVES:
            self.inexact = f"it has a {step.operator} of integers"
        return step

    def _with_bodies(self, step: Step, node: NodeProto, graph: Graph) -> Step:
        """Translates the graphs in its attributes, and leaves each one's key in its place."""
        keys = {}
        for key, value in step.attributes.items():
            if not isinstance(value, GraphProto):
                continue
            outputs = [output.name for output in value.output]
            body = Translation(graph.inner(value), self.input, "float32", outputs)
            keys[key] = f"{len(self.steps)}:{key}"
            self.bodies[keys[key]] = body
            self.inexact = self.inexact or body.inexact
            if not body.whole.isdisjoint(outputs):
                self.inexact = f"its {step.operator} gives quantised values"
            self.branches |= step.operator == "Loop" or graph.follows(step.inputs[0], self.input)
            self.branches |= body.branches
            self.integer_kernels |= body.integer_kernels
        if keys:
            for name in read_by(node):
                self._store(name, graph.constant(name))
        return replace(step, attributes=step.attributes | keys)

    def _append(self, step: Step, graph: Graph) -> None:
        for place, name in enumerate(step.inputs):
            value = graph.constant(name) if name not in self.tensors else None
            if value is not None and _SETTINGS.get(step.operator) == place:
                self.arrays[name] = value
            else:
                self._store(name, value)
        weights = {}
        for key, value in step.attributes.items():
            real = isinstance(value, list) and value and isinstance(value[0], float)
            if step.operator in CLASSICAL and real and key != "kernel_params":
                weights[key] = f"bench:{len(self.steps)}:{key}"
                self._store(weights[key], np.array(value, np.float32))
            elif isinstance(value, np.ndarray):
                self._check_type(value)
        settings = {key: value for key, value in step.attributes.items() if key not in weights}
        self.steps.append(replace(step, attributes=settings))
        self.weights.append(weights)

    def _check_type(self, value: np.ndarray) -> None:
        if value.dtype.name in ("float16", "bfloat16"):
            self.inexact = f"it computes in {value.dtype.name}"
        elif value.dtype.kind not in "iub" and value.dtype not in (np.float32, np.float64):
            raise Untranslatable(f"it has constants of the type {value.dtype}")

    def _store(self, name: str, value: np.ndarray | None) -> None:
        if value is None or name in self.tensors:
            return
        self._check_type(value)
        if value.dtype.kind in "iu":
            self.arrays[name] = value
        else:
            self.tensors[name] = f"constant{len(self.tensors)}"
            tensor = torch.tensor(value if value.dtype == bool else value.astype(np.float32))
            self.register_buffer(self.tensors[name], tensor)

    def forward(self, x: Tensor) -> tuple[Any, ...]:
        return self.run(x, {self.input: x})

    def run(self, x: Tensor, outer: dict[str, Any], *arguments: Any) -> tuple[Any, ...]:
        """`outer` has the values from outside the graph, and `arguments` are a loop body's."""
        values = outer | self.arrays
        values |= {name: getattr(self, key) for name, key in self.tensors.items()}
        values.update(zip(self.arguments, arguments, strict=False))
        for step, weights in zip(self.steps, self.weights, strict=True):
            inputs = [self._value(values, name) for name in step.inputs]
            if self.freed_of and step.operator == "Reshape" and step.inputs[1] in self.arrays:
                inputs[1] = reshape_any_batch(inputs[0], inputs[1], self.freed_of)
            stored = {key: values[name] for key, name in weights.items()}
            if step.operator in ("If", "Loop"):
                for key, name in step.attributes.items():
                    stored[key] = partial(cast(Translation, self.bodies[name]).run, x, values)
            try:
                made = OPERATORS[step.operator](*inputs, **step.attributes | stored)
            except Exception as error:
                error.add_note(f"this use of {step.operator} is not supported")
                raise
            made = made if isinstance(made, tuple) else (made,)
            for name, value in zip(step.outputs, made, strict=False):
                if name and value is not None:
                    values[name] = value.to(x.device) if _is_elsewhere(value, x) else value
        return tuple(self._value(values, name) for name in self.outputs)

    def _value(self, values: dict[str, Any], name: str) -> Any:
        if name not in values:
            producer = next(
                (step.operator for step in self.steps if name in step.outputs), "a constant"
            )
            raise Untranslatable(f"the value '{name}' of {producer} is not supported")
        return values[name]


def _runs_on_integers(step: Step, graph: Graph) -> bool:
    if step.operator in ("Conv", "ConvTranspose", "Gemm", "MatMul"):  # fused with what they read
        factors = [graph.before(name, *MOVES) for name in step.inputs[:2]]
        return all(graph.producer(name, "DequantizeLinear") for name in factors)
    return step.operator in (*DYNAMIC, "ConvInteger", "MatMulInteger")


def _keeps_its_type(step: Step, graph: Graph) -> bool:
    """Whether it casts quantised values to the type that they have, as torch's exporter does."""
    node = graph.producer(step.inputs[0], "QuantizeLinear") if step.operator == "Cast" else None
    zero = graph.constant(node.input[2]) if node and node.input[2:] else None
    return zero is not None and helper.np_dtype_to_tensor_dtype(zero.dtype) == step.attributes["to"]


def _is_elsewhere(value: Any, x: Tensor) -> bool:
    return isinstance(value, Tensor) and value.device != x.device
