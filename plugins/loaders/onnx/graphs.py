"""Looks things up in an ONNX graph, adds nodes to it, and cuts it down to some outputs."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from graphlib import TopologicalSorter
from hashlib import sha256
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .values import REALS

ML = "ai.onnx.ml"
CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
"""Each gives a label, and then scores."""
RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_USUAL_OPSET = 13


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {one.name: plain(one) for one in node.attribute}


def plain(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    if attribute.type == attribute.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value


def read_by(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what the graphs inside it take from outside."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from read_by(inner)


class Graph:
    """An ONNX graph. Nodes are only added, so each original value stays what production sees."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.opsets = {one.domain or "ai.onnx": one.version for one in model.opset_import}
        if "ai.onnx" not in self.opsets:
            model.opset_import.append(helper.make_opsetid("", _USUAL_OPSET))
            self.opsets["ai.onnx"] = _USUAL_OPSET
        self.nodes = list(model.graph.node)
        self._makers = {name: node for node in self.nodes for name in node.output if name}
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}

    def producer(self, name: str, *operators: str) -> onnx.NodeProto | None:
        """The node that produces this value, if it is one of these standard operators."""
        node = self._makers.get(name)
        if node is None or node.op_type not in operators or node.domain not in ("", "ai.onnx", ML):
            return None
        return node

    def before(self, name: str, *operators: str) -> str:
        """The value before any chain of these operators."""
        while node := self.producer(name, *operators):
            name = node.input[0]
        return name

    def constant(self, name: str) -> np.ndarray | None:
        name = self.before(name, "Identity")
        if name in self._stored:
            return numpy_helper.to_array(self._stored[name])
        if (node := self.producer(name, "Constant")) is None:
            return None
        value = np.asarray(plain(node.attribute[0]))
        return value.astype(np.float32) if "float" in node.attribute[0].name else value

    def inner(self, body: onnx.GraphProto) -> "Graph":
        """A branch or a loop's body. It does not know the values that it takes from outside."""
        return Graph(helper.make_model(body, opset_imports=self.model.opset_import))

    def follows(self, value: str, source: str) -> bool:
        """Whether a value depends on the numbers in `source`, and not just on its shape."""
        following = {source}
        for node in self.needed([value]):
            if node.op_type not in ("Shape", "Size") and not following.isdisjoint(read_by(node)):
                following.update(node.output)
        return value in following

    def is_pair(self, name: str) -> bool:
        """Whether this value of the file is known to be float32 [B, 2]."""
        tensor = self._types.get(name, onnx.TypeProto()).tensor_type
        sides = [side.dim_value for side in tensor.shape.dim]
        return tensor.elem_type == TensorProto.FLOAT and sides[1:] == [2]

    @cached_property
    def _types(self) -> dict[str, onnx.TypeProto]:
        """Inferred afresh, since the shapes that exporters declare can be wrong."""
        model = onnx.ModelProto.FromString(self.serialised(o.name for o in self.model.graph.output))
        del model.graph.value_info[:], model.graph.output[:]
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
        return {value.name: value.type for value in inferred.graph.value_info}

    def same_as(self, name: str) -> str:
        """The earliest value with these real numbers, in this order."""
        while True:
            name = self.before(name, *RESHAPES)
            node = self.producer(name, "Cast")
            if node is None or attributes_of(node)["to"] not in REALS:
                return name
            name = node.input[0]

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Appends a node, and names its last output. Equal nodes are added once."""
        names = [one if isinstance(one, str) else self.add("Constant", value=one) for one in inputs]
        domain = "" if onnx.defs.has(operator) else ML
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        node = helper.make_node(operator, names, [], domain=domain, **attributes)
        name = f"bench:{sha256(node.SerializeToString()).hexdigest()[:16]}"
        if name not in self._makers:
            node.output.extend([f"{name}:label", name] if operator in CLASSIFIERS else [name])
            self.nodes.append(node)
            self._makers[name] = node
        return name

    def needed(self, outputs: Iterable[str]) -> list[onnx.NodeProto]:
        wanted, nodes = set(outputs), []
        for node in self._backwards():
            if not wanted.isdisjoint(node.output):
                wanted.update(read_by(node))
                nodes.append(node)
        return nodes[::-1]

    def _backwards(self) -> list[onnx.NodeProto]:
        """Each node before those that it reads. onnxruntime accepts files in any order."""
        places = {name: place for place, node in enumerate(self.nodes) for name in node.output}
        reads = {
            place: [places[name] for name in read_by(node) if name in places]
            for place, node in enumerate(self.nodes)
        }
        return [self.nodes[place] for place in TopologicalSorter(reads).static_order()][::-1]

    def serialised(self, outputs: Iterable[str]) -> bytes:
        """A model with these outputs, and only the nodes that they need."""
        names = list(dict.fromkeys(outputs))
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.node[:], model.graph.output[:]
        model.graph.node.extend(self.needed(names))
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return model.SerializeToString()
