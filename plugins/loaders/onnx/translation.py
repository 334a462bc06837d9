"""Runs an ONNX graph with torch, node by node."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..files import in_batches
from .inlet import Inlet
from .operations import OPERATIONS, reshape_any_batch

_OLDEST_OPSET = 7  # before it, broadcasting had other rules
_SOFTMAX_ALONG_ONE_AXIS = 13


class Untranslatable(Exception):
    pass


@dataclass(frozen=True)
class _Step:
    operation: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Translation(nn.Module):
    """Real numbers are torch tensors. Whole ones, such as shapes, stay numpy arrays.

    With `free`, a reshape to the graph's fixed batch size keeps the batch that it is given.
    """

    def __init__(self, model: Any, inlet: Inlet, free: bool = False) -> None:
        super().__init__()
        graph = model.graph
        opset = {one.domain or "ai.onnx": one.version for one in model.opset_import}.get(
            "ai.onnx", 0
        )
        self.inlet, self.free, self.output = inlet, free, graph.output[0].name
        self.whole: dict[str, Any] = {"": None}
        self.real: dict[str, str] = {}
        self.steps: list[_Step] = []
        for tensor in graph.initializer:
            self._store(tensor.name, _plain(tensor))
        for node in _needed(graph):
            step = _step(node, opset)
            if step.operation == "Constant":
                self._store(step.outputs[0], np.asarray(*step.attributes.values()))
            else:
                self.steps.append(step)

    def _store(self, name: str, value: np.ndarray) -> None:
        if value.dtype.kind in "iu":
            self.whole[name] = value
        elif value.dtype.kind in "fb":
            self.real[name] = f"constant{len(self.real)}"
            tensor = torch.tensor(value, dtype=None if value.dtype == bool else torch.float32)
            self.register_buffer(self.real[name], tensor)
        else:
            raise Untranslatable(f"it has constants of the type {value.dtype}")

    def forward(self, x: Tensor) -> Tensor:
        return in_batches(self._run, self.inlet.shaped(x), None if self.free else self.inlet.batch)

    def _run(self, x: Tensor) -> Tensor:
        values = self.whole | {name: getattr(self, key) for name, key in self.real.items()}
        values[self.inlet.name] = x
        for step in self.steps:
            inputs = [values[name] for name in step.inputs]
            if self.free and step.operation == "Reshape" and step.inputs[1] in self.whole:
                inputs[1] = reshape_any_batch(inputs[0], inputs[1], self.inlet.batch)
            made = OPERATIONS[step.operation](*inputs, **step.attributes)
            made = made if isinstance(made, tuple) else (made,)
            for name, value in zip(step.outputs, made, strict=False):
                values[name] = value.to(x.device) if _is_elsewhere(value, x) else value
        return values[self.output]


def _is_elsewhere(value: Any, x: Tensor) -> bool:
    return isinstance(value, Tensor) and value.device != x.device


def _needed(graph: Any) -> list[Any]:
    wanted, nodes = {graph.output[0].name}, []
    for node in reversed(graph.node):
        if not wanted.isdisjoint(node.output):
            wanted.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def _step(node: Any, opset: int) -> _Step:
    from onnx.helper import get_attribute_value

    name = node.op_type
    if node.domain not in ("", "ai.onnx") or name not in (*OPERATIONS, "Constant"):
        raise Untranslatable(f"the operator {name} is not supported")
    if opset < _OLDEST_OPSET:
        raise Untranslatable(f"its opset is older than {_OLDEST_OPSET}")
    attributes = {one.name: _plain(get_attribute_value(one)) for one in node.attribute}
    if name.endswith("Softmax") and opset < _SOFTMAX_ALONG_ONE_AXIS:
        attributes = {"axis": 1, "flatten": True} | attributes
    if name == "Split":
        attributes["num_outputs"] = len(node.output)
    try:
        if name != "Constant":
            inspect.signature(OPERATIONS[name]).bind(*node.input, **attributes)
    except TypeError as error:
        raise Untranslatable(f"this use of {name} is not supported: {error}") from error
    return _Step(name, tuple(node.input), tuple(node.output), attributes)


def _plain(value: Any) -> Any:
    from onnx import TensorProto, numpy_helper

    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value
