"""Exports a defence as its author would, to see whether the format changes its worst case."""

import contextlib
import io
import warnings
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import bench

from .judging import as_output

_ANY_BATCH = ({0: torch.export.Dim.DYNAMIC},)


def _pt2(model: nn.Module, x: Tensor, path: Path) -> None:
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=_ANY_BATCH), path)


def _torchscript(model: nn.Module, x: Tensor, path: Path) -> None:
    torch.jit.trace(model, x, check_trace=False).save(str(path))


def _onnx(model: nn.Module, x: Tensor, path: Path) -> None:
    names = ["scores"] if as_output(model(x)).margin is None else ["scores", "margin"]
    write = partial(torch.onnx.export, model, (x,), path, input_names=["x"], output_names=names)
    try:
        write(dynamic_shapes=_ANY_BATCH, external_data=False, verbose=False)
    except torch.onnx.OnnxExporterError:  # only the older exporter knows quantised layers
        write(dynamo=False, dynamic_axes={name: {0: "batch"} for name in ["x", *names]})


FORMATS = {"pt2": (".pt2", _pt2), "torchscript": (".pt", _torchscript), "onnx": (".onnx", _onnx)}


def export(model: nn.Module, x: Tensor, format_: str, folder: Path) -> Path | None:
    """None if torch cannot export the model, or would fix a part of it to the example `x`."""
    suffix, write = FORMATS[format_]
    path = folder / f"model{suffix}"
    folder.mkdir(parents=True, exist_ok=True)
    quiet = contextlib.redirect_stderr(io.StringIO())
    with warnings.catch_warnings(action="ignore"), quiet, torch.no_grad():
        try:
            if not _can_be_traced(model, x):
                return None
            write(model, x[:2], path)
        except Exception:  # each exporter has errors of its own for what it does not support
            return None
    return path


def _can_be_traced(model: nn.Module, x: Tensor) -> bool:
    """A trace takes what comes from numpy or from `random` for a constant, and says nothing."""
    traced = torch.jit.trace(model, x[:2], check_trace=False)

    def answers(run: nn.Module, seed: int) -> Tensor:
        with bench.seeded(seed):
            return torch.column_stack([t for t in as_output(run(x[2:10])) if t is not None])

    return all(answers(model, seed).allclose(answers(traced, seed), atol=1e-4) for seed in range(5))
