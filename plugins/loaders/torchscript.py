"""A file that `torch.jit.save` wrote."""

import warnings
import zipfile
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch

import bench

from .files import SEVERAL_INPUTS, TRAIN_MODE, ends_in, file_named

_SUFFIXES = (".pt", ".pth", ".ts", ".jit", ".torchscript")


def _load(setup: bench.LoaderSetup) -> bench.Loaded:
    path = file_named(setup.source)
    if not _is_torchscript(path):
        raise bench.BenchError(
            f"{path} is no TorchScript file, or is damaged. If it is a checkpoint, write "
            f"--model FILE.py:FUNCTION --weights {path}."
        )
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated the format
        module = torch.jit.load(path, map_location="cpu").eval()
    needed = [
        one.name for one in module.forward.schema.arguments[1:] if not one.has_default_value()
    ]
    if len(needed) > 1:
        names = ", ".join(needed[:5])
        raise bench.BenchError(SEVERAL_INPUTS.format(path=path, count=len(needed), names=names))
    graph = module.inlined_graph
    for layer in _traced_in_train_mode(graph):
        raise bench.BenchError(TRAIN_MODE.format(path=path, layer=layer))
    return bench.Loaded(name=path.stem, judged=module, digest=sha256(path.read_bytes()).hexdigest())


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
    summary="FILE.pt, from torch.jit.save. It can run code",
    accepts=ends_in(*_SUFFIXES),
    load=_load,
)
