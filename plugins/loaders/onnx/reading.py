"""Reads an ONNX file as a classifier: one input, and one output of scores."""

from pathlib import Path
from typing import Any

import onnx
import onnx.inliner

import bench

from ..files import SEVERAL_INPUTS, TRAIN_MODE
from .inlet import Inlet

_FLOATS = {
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.DOUBLE: "float64",
    onnx.TensorProto.FLOAT16: "float16",
}


def read(path: Path, exclusive: bool) -> tuple[Any, Inlet, list[str]]:
    """The model, its input, and notes on what was chosen."""
    try:
        model = onnx.load(path, format="protobuf")
    except onnx.checker.ValidationError as error:
        raise bench.BenchError(
            f"{path} keeps its weights in another file, which cannot be read "
            f"({' '.join(str(error).split())[:300]}). Copy that file beside it, under its old name."
        ) from error
    if not model.graph.node:
        raise bench.BenchError(f"{path} holds no graph. Export the model again.")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    _refuse_train_mode(path, model.graph)
    inlet = _inlet(path, model.graph)
    return model, inlet, [*_keep_scores(path, model.graph), *_drop_squash(model.graph, exclusive)]


def _inlet(path: Path, graph: Any) -> Inlet:
    weights = {tensor.name for tensor in graph.initializer}  # old files list them as inputs
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs[:5])
        raise bench.BenchError(SEVERAL_INPUTS.format(path=path, count=len(inputs), names=names))
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    if tensor.elem_type not in _FLOATS:
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
        raise bench.BenchError(
            f"{path} takes {kind} inputs, and attacks need real numbers. Export it for float32."
        )
    sides = [side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim]
    if len(sides) == 1:
        raise bench.BenchError(f"{path} has no batch axis. Export it with inputs [1, ...].")
    batch, shape = (sides[0], tuple(sides[1:])) if sides else (None, None)
    return Inlet(name, _FLOATS[tensor.elem_type], batch, shape)


def _keep_scores(path: Path, graph: Any) -> list[str]:
    scores = [value for value in graph.output if value.type.tensor_type.elem_type in _FLOATS]
    if not scores:
        raise bench.BenchError(
            f"{path} returns no tensor of scores. Export it with its logits or probabilities as "
            "an output (with skl2onnx, set zipmap to False)."
        )
    kept, count = next((v for v in scores if v.name == "logits"), scores[0]), len(graph.output)
    for place in reversed(range(count)):
        if graph.output[place].name != kept.name:
            del graph.output[place]
    return [f"Of its {count} outputs, '{graph.output[0].name}' is the scores."] * (count > 1)


def _drop_squash(graph: Any, exclusive: bool) -> list[str]:
    """Saturated probabilities tie, and have no gradient."""
    output = graph.output[0]
    last = next((node for node in graph.node if output.name in node.output), None)
    if last is None or len(output.type.tensor_type.shape.dim) != 2:
        return []
    across = all(attribute.i in (1, -1) for attribute in last.attribute)
    if last.op_type != "Sigmoid" and not (last.op_type == "Softmax" and exclusive and across):
        return []
    note = f"The logits before its last {last.op_type.lower()} are used."
    last.op_type = "Identity"
    del last.attribute[:]
    return [note]


def _refuse_train_mode(path: Path, graph: Any) -> None:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for node in graph.node:
        switch = stored.get(node.input[2]) if node.op_type == "Dropout" and node.input[2:] else None
        if any(one.name == "training_mode" and one.i for one in node.attribute) or (
            switch is not None and onnx.numpy_helper.to_array(switch).any()
        ):
            raise bench.BenchError(TRAIN_MODE.format(path=path, layer=node.op_type))
