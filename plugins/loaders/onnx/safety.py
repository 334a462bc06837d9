"""Refuses an ONNX file that could run code or read files beyond its graph and weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

import bench

from ..model_files import untrusted
from .graphs import ML

_BUILT_IN = ("", "ai.onnx", ML, "com.microsoft", "com.microsoft.nchwc")
"""The domains that onnxruntime implements itself. Its optimiser writes the last two."""
_RUN_CODE = ("ATen", "EPContext", "PythonOp", "PythonOpGrad", "Snpe")
"""Some builds of onnxruntime have these, which call Python, torch or a compiled program."""


def refuse_code(path: Path, model: onnx.ModelProto, trusted: bool) -> None:
    own = {(function.domain, function.name) for function in model.functions}
    for node in _parts(model, onnx.NodeProto):
        if (node.domain, node.op_type) in own:
            continue
        if node.op_type in _RUN_CODE and not trusted:
            raise untrusted(path, f"it has the operator {node.op_type}")
        if node.domain not in _BUILT_IN and node.op_type not in _RUN_CODE:
            raise bench.BenchError(
                f"{path} has the custom operator {node.domain}.{node.op_type}. That needs a "
                "library of code, which is not loaded even with --trust-model. Export it with "
                "standard operators, or run it in a module, as FILE.py:FUNCTION."
            )


def load_weights(path: Path, model: onnx.ModelProto) -> None:
    """Inlines external weights, so that onnxruntime opens no file and the hash covers them."""
    for tensor in _parts(model, onnx.TensorProto):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
        if not (path.parent / location).resolve().is_relative_to(path.parent.resolve()):
            raise bench.BenchError(
                f"{path} takes its weights from {location!r}, which leads out of its folder. Save "
                "it again with its weights beside it."
            )
        try:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise bench.BenchError(
                f"{path} keeps its weights in {location!r}, which cannot be read "
                f"({' '.join(str(error).split())[:300]}). Copy that file beside it, under its old "
                "name."
            ) from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _parts(message: Any, kind: type) -> Iterator[Any]:
    """At any depth: in attributes, branches, functions and sparse tensors too."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its values
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _parts(part, kind)
