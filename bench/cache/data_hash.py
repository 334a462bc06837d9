"""Hashes of data and weights: the keys of the cache and the identity of a run."""

import hashlib
import json
from typing import Any

import torch
from torch import Tensor, nn


def digest(*parts: Any) -> str:
    """A hash of tensors, bytes and whatever JSON can hold."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            hashed.update(f"{part.dtype}{tuple(part.shape)}".encode())
            plain = part.dequantize() if part.is_quantized else part.detach()
            dense = plain.cpu().to_dense().contiguous().reshape(-1)
            dense = dense.as_strided(dense.shape, (1,))  # one number is contiguous at any stride
            hashed.update(dense.view(torch.uint8).numpy().data)
        elif isinstance(part, bytes):
            hashed.update(part)
        else:
            hashed.update(json.dumps(part, sort_keys=True, default=str).encode())
        hashed.update(b"\0")
    return hashed.hexdigest()[:20]


def weights_digest(module: nn.Module) -> str:
    # A quantised layer keeps its weights in a tuple.
    items = [(k, *v) if isinstance(v, tuple) else (k, v) for k, v in module.state_dict().items()]
    return digest(*(part for item in sorted(items, key=lambda item: item[0]) for part in item))
