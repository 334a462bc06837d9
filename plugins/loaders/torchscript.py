"""A file that `torch.jit.save` wrote."""

import io
import pickletools
import warnings
import zipfile
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch

import bench

from .integer_inputs import MOVES, taking_integers
from .model_files import SEVERAL_INPUTS, TRAIN_MODE, ends_in, file_named, untrusted
from .torchscript_safety import risks_in

_SUFFIXES = (".pt", ".pth", ".ts", ".jit", ".torchscript")
_EXAMPLE = "traced_inputs.pkl"
_INTEGERS = {
    "torch BoolStorage": torch.bool,
    "torch ByteStorage": torch.uint8,
    "torch CharStorage": torch.int8,
    "torch ShortStorage": torch.int16,
    "torch IntStorage": torch.int32,
    "torch LongStorage": torch.int64,
}
_REAL_TYPES = (6, 7)
"""TorchScript's numbers for float32 and float64."""


def _load(setup: bench.LoaderSetup) -> bench.Loaded:
    path = file_named(setup.source)
    if not _is_torchscript(path):
        raise bench.BenchError(
            f"{path} is no TorchScript file, or is damaged. If it is a checkpoint, write "
            f"--model FILE.py:FUNCTION --weights {path}."
        )
    content = path.read_bytes()
    if not setup.trusted and (risk := next(risks_in(content), None)):
        raise untrusted(path, risk)
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated the format
        module = torch.jit.load(io.BytesIO(content), map_location="cpu").eval()
    needed = [
        one.name for one in module.forward.schema.arguments[1:] if not one.has_default_value()
    ]
    if len(needed) > 1:
        names = ", ".join(needed[:5])
        raise bench.BenchError(SEVERAL_INPUTS.format(path=path, count=len(needed), names=names))
    graph = module.inlined_graph
    for layer in _traced_in_train_mode(graph):
        raise bench.BenchError(TRAIN_MODE.format(path=path, layer=layer))
    loaded = bench.Loaded(name=path.stem, judged=module, digest=sha256(content).hexdigest())
    if (dtype := _traced_on_integers(content)) is None:
        return loaded
    return taking_integers(loaded, dtype, _on_integers(list(graph.inputs())[1]))


def _traced_on_integers(content: bytes) -> torch.dtype | None:
    """Whether the file was traced on integers. Its saved example is inspected, not unpickled."""
    archive = torch._C.PyTorchFileReader(io.BytesIO(content))
    if _EXAMPLE not in archive.get_all_records():
        return None
    steps = pickletools.genops(archive.get_record(_EXAMPLE))
    names = (str(argument) for code, argument, _ in steps if code.name == "GLOBAL")
    return _INTEGERS.get(next((name for name in names if name.endswith("Storage")), ""))


def _on_integers(whole: Any) -> str:
    """An operation on this integer value before it is cast to float, if there is one."""
    for node in (use.user for use in whole.uses()):
        name, inputs = node.kind().partition("::")[2], list(node.inputs())
        if name in MOVES.split():
            if name := next(filter(None, map(_on_integers, node.outputs())), ""):
                return name
        elif name == "to":
            if inputs[1].type().kind() != "IntType" or inputs[1].toIValue() not in _REAL_TYPES:
                return name
        elif name != "size" and (name != "div" or len(inputs) > 2):  # a third is a rounding mode
            return name
    return ""


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _traced_in_train_mode(graph: Any) -> Iterator[str]:
    """Tracing fixes the mode for good. A scripted layer reads it from its attribute."""
    for node in graph.findAllNodes("aten::batch_norm"):
        inputs = list(node.inputs())
        if inputs[5].toIValue() is True and inputs[3].type().kind() != "NoneType":
            yield "batch_norm"
    for name in ("dropout", "dropout_", "feature_dropout", "feature_dropout_", "alpha_dropout"):
        for node in graph.findAllNodes(f"aten::{name}"):
            if all(value.toIValue() for value in list(node.inputs())[1:]):
                yield name


TORCHSCRIPT = bench.Loader(
    name="torchscript",
    summary="FILE.pt, from torch.jit.save",
    accepts=ends_in(*_SUFFIXES),
    load=_load,
)
