"""Hashes of data, weights and code: the keys of the cache and the identity of a run."""

import hashlib
import inspect
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


def digest(*parts: Any) -> str:
    """A hash of tensors, bytes and whatever JSON can hold."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            hashed.update(f"{part.dtype}{tuple(part.shape)}".encode())
            dense = part.detach().cpu().contiguous().reshape(-1)
            hashed.update(dense.view(torch.uint8).numpy().data)
        elif isinstance(part, bytes):
            hashed.update(part)
        else:
            hashed.update(json.dumps(part, sort_keys=True, default=str).encode())
        hashed.update(b"\0")
    return hashed.hexdigest()[:20]


def weights_digest(module: nn.Module) -> str:
    return digest(*(part for item in sorted(module.state_dict().items()) for part in item))


def source_digest(*paths: Path) -> str:
    """A hash of Python files, or of the Python files that lie directly in folders."""
    files = [file for path in paths for file in ([path] if path.is_file() else path.glob("*.py"))]
    return digest(*(file.read_bytes().replace(b"\r\n", b"\n") for file in sorted(files)))


def code_digest(function: Callable[..., Any]) -> str:
    """A hash of the package that defines `function`, or of its file if it is in no package."""
    while isinstance(function, partial):
        function = function.func
    module = sys.modules.get(function.__module__)
    file = getattr(module, "__file__", None)
    if file is None or not Path(file).is_file():  # typed into a notebook or a prompt
        code = getattr(inspect.unwrap(function), "__code__", None)
        return digest(code.co_code if code else type(function).__name__)
    return source_digest(Path(file).parent if getattr(module, "__package__", "") else Path(file))
