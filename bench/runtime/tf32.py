"""Turns off TF32 and bfloat16 arithmetic on float32 tensors, and puts torch's switches back.

Torch has two sets. The `fp32_precision` switches form a tree, in which `none` follows the parent,
and reading one gives what it comes to. The older `allow_tf32` and `float32_matmul_precision` write
to those, and cannot be read while the two disagree. `torch.export` reads them, so both are set.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.backends import cudnn

Switch = tuple[str, str]
"""A backend and an operation."""

_ROOT = ("generic", "all")
_OF_CUDNN = [("cuda", "conv"), ("cuda", "rnn")]
_OTHERS = [("cuda", "matmul"), ("mkldnn", "matmul"), ("mkldnn", "conv"), ("mkldnn", "rnn")]


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """cuDNN's switches start in a state that torch cannot set again: on, unless a parent says no.

    So they are left alone unless a GPU is in use, or `torch.export` would fail on them.
    """
    with_cudnn = device.type == "cuda" or torch.cuda.is_initialized() or _cudnn_allows() is None
    switches = [*_OTHERS, *_OF_CUDNN] if with_cudnn else _OTHERS
    with ExitStack() as stack:
        for switch in switches:
            stack.callback(_write, switch, _own_value(switch))
            _write(switch, "ieee")
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        if with_cudnn:
            # It disagrees with `ieee` exactly if it is on.
            stack.callback(setattr, cudnn, "allow_tf32", _cudnn_allows() is None)
            cudnn.allow_tf32 = False
            for switch in _OF_CUDNN:
                _write(switch, "ieee")
        yield


def _cudnn_allows() -> bool | None:
    try:
        return bool(cudnn.allow_tf32)
    except RuntimeError:
        return None


def _own_value(switch: Switch) -> str:
    """`none` if it follows its parent, which only moving the parent shows."""
    value = _read(switch)
    parent = _ROOT if switch[1] == "all" else (switch[0], "all")
    if switch == _ROOT or value == "none" or value != _read(parent):
        return value
    before, other = _own_value(parent), "tf32" if value == "ieee" else "ieee"
    _write(parent, other)
    follows = _read(switch) == other
    _write(parent, before)
    return "none" if follows else value


# The public `mkldnn.fp32_precision` reads its own switch and writes the root's.
def _read(switch: Switch) -> str:
    return torch._C._get_fp32_precision_getter(*switch)


def _write(switch: Switch, value: str) -> None:
    torch._C._set_fp32_precision_setter(*switch, value)
