"""Saves a torch module in each form that a loader reads."""

import warnings

import pytest
import torch


def save_onnx(module, example, path, dynamo=False, **options):
    pytest.importorskip("onnxruntime")
    if dynamo:
        pytest.importorskip("onnxscript")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, path, dynamo=dynamo, verbose=False, **options)
    return path


def save_pt2(module, example, path, **options):
    torch.export.save(torch.export.export(module, example, **options), path)
    return path


def save_traced(module, example, path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(module, example, check_trace=False), path)
    return path
