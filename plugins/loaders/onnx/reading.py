"""Reads an ONNX file as a classifier: its one input, its outputs, and its label."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner

import bench

from ..model_files import SEVERAL_INPUTS, TEXT, TRAIN_MODE
from .final_activation import RISING, SELECTIONS, logits_of
from .graphs import Graph, attributes_of
from .input_shape import Channels, GraphInput
from .labels import Label, classes_in, label_of, sides_of
from .safety import load_weights, refuse_code
from .values import INTEGERS, REALS, type_name

_INPUT_TYPES = (*REALS, onnx.TensorProto.FLOAT16, *INTEGERS, onnx.TensorProto.BOOL)
_KEEP_THE_AXES = ("Identity", "Cast", "Add", "Sub", "Mul", "Div", "Clip", "Pad", "Resize")
_QUANTISATION = ("QuantizeLinear", "DequantizeLinear")
_SCORES_NAME = re.compile("prob|score|logit", re.IGNORECASE)


@dataclass(frozen=True)
class ModelFile:
    path: Path
    graph: Graph
    inlet: GraphInput
    outputs: dict[str, str]
    """The value of each output that may be the scores or the margin."""
    labels: list[Label]
    classes: tuple[str, ...]
    label_scores: str | None
    """The output that goes with the file's one label, if the graph shows which."""

    def root(self, value: str) -> str:
        """The earliest value behind this one, the same for logits and their probabilities."""
        logits = logits_of(self.graph, value, exclusive=True)
        return self.graph.same_as(logits.value if logits else value)


def read(path: Path, trusted: bool) -> ModelFile:
    graph = Graph(_model(path, trusted))
    _refuse_train_mode(path, graph)
    return file_of(path, graph)


def file_of(path: Path, graph: Graph, decisions: Collection[str] = ()) -> ModelFile:
    """The outputs in `decisions` are labels, whatever their names."""
    outputs, labels, mapped = {}, [], {}
    for output in graph.model.graph.output:
        if node := graph.producer(graph.before(output.name, "Identity"), "ZipMap"):
            outputs[output.name], mapped[output.name] = node.input[0], classes_in(node)
        elif label := label_of(graph, output, output.name in decisions):
            labels.append(label)
        elif output.type.WhichOneof("value") in ("tensor_type", None):
            outputs[output.name] = output.name
    file = ModelFile(path, graph, _inlet(path, graph), outputs, labels, (), None)
    tables = {label.classes for label in labels if label.classes} or set(mapped.values())
    classes = next(iter(tables)) if len(tables) == 1 and len(labels) < 2 else ()
    for table in tables:
        if len(set(table)) < len(table):
            raise bench.BenchError(
                f"{path} gives several of its scores the same label. Export it with one score for "
                "each class."
            )
    paired = None
    if len(labels) == 1 and labels[0].scores:
        paired = _output_of(file, labels[0], mapped)
        outputs.setdefault(paired, labels[0].scores)
    if not outputs:
        raise bench.BenchError(
            f"{path} returns no scores. Export it with its logits or probabilities as an output."
        )
    return ModelFile(path, graph, file.inlet, outputs, labels, classes, paired)


def _model(path: Path, trusted: bool) -> onnx.ModelProto:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    refuse_code(path, model, trusted)
    load_weights(path, model)
    if not model.graph.node:
        raise bench.BenchError(f"{path} holds no graph. Export the model again.")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _output_of(file: ModelFile, label: Label, mapped: dict[str, Any]) -> str:
    """The output that the label's scores correspond to, or else their own name."""
    scores = label.scores or ""
    shift = file.graph.producer(scores, "Sub") if label.thresholded else None
    root = file.root(shift.input[0] if shift else scores)
    same = [name for name, value in file.outputs.items() if file.root(value) == root]
    if sides := sides_of(file.graph, label.name):  # it may compare one column of an output
        whole = file.graph.before(sides[0], *RISING, *SELECTIONS)
        same += [
            n for n, value in file.outputs.items() if file.graph.before(value, *RISING) == whole
        ]
    named = [name for name in file.outputs if name in mapped or _SCORES_NAME.search(name)]
    return [*same, *(name for name in named if "margin" not in name), label.name][0]


def _inlet(path: Path, graph: Graph) -> GraphInput:
    # Old files list their weights as inputs.
    inputs = [value for value in graph.model.graph.input if graph.constant(value.name) is None]
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs[:5])
        raise bench.BenchError(SEVERAL_INPUTS.format(path=path, count=len(inputs), names=names))
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    if tensor.elem_type == onnx.TensorProto.STRING:
        raise bench.BenchError(
            f"{path} takes string inputs, and attacks need numbers. {TEXT} If they are categories, "
            "give the scikit-learn pipeline itself, or export it for float32."
        )
    if tensor.elem_type not in _INPUT_TYPES:
        raise bench.BenchError(
            f"{path} takes {type_name(tensor.elem_type)} inputs, and attacks need numbers. "
            "Export it for float32."
        )
    sides = [side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim]
    if len(sides) == 1:
        raise bench.BenchError(f"{path} has no batch axis. Export it with inputs [1, ...].")
    batch, shape = (sides[0], tuple(sides[1:])) if sides else (None, None)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return GraphInput(name, dtype, batch, shape, _channels(graph, name))


def _channels(graph: Graph, name: str) -> Channels | None:
    """The channel axis, found by following the input to the first convolution."""
    orders = {name: [0, 1, 2, 3]}
    for node in graph.nodes:
        order = next((orders[value] for value in node.input if value in orders), None)
        if order is None:
            continue
        if node.op_type in ("Conv", "QLinearConv", "ConvInteger"):
            if order == [0, 3, 1, 2]:
                return "last"
            return "first" if order == [0, 1, 2, 3] else None
        if node.op_type in (*_KEEP_THE_AXES, *_QUANTISATION):
            orders[node.output[0]] = order
        elif node.op_type == "Transpose" and len(moved := attributes_of(node).get("perm", ())) == 4:
            orders[node.output[0]] = [order[axis] for axis in moved]
    return None


def _refuse_train_mode(path: Path, graph: Graph) -> None:
    for node in graph.nodes:
        drops = node.op_type == "Dropout" and node.input[2:] and graph.constant(node.input[2])
        if drops or any(one.name == "training_mode" and one.i for one in node.attribute):
            raise bench.BenchError(TRAIN_MODE.format(path=path, layer=node.op_type))
