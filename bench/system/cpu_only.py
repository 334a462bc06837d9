"""Finds the models that `.to(device)` cannot move off the CPU."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..views.dequantised import is_quantised

_INT8 = "it is quantised, and torch has int8 kernels only for the CPU"
_FIXED = (
    "it is TorchScript with CPU tensors or the CPU fixed in its graph, as after torch.jit.freeze"
)
_QUANTISING = ("quantized::", "aten::quantize_per_", "aten::quantized_")
_OF_MKLDNN = ("mkldnn", "MKLDNN")  # from torch.jit.optimize_for_inference


def cpu_only(models: Mapping[str, nn.Module]) -> str:
    """Which of the named models runs only on the CPU, and why. Empty if all can run anywhere."""
    for name, module in models.items():
        if reason := _reason(module):
            return f"{name} runs only on the CPU: {reason}"
    return ""


def _reason(module: nn.Module) -> str:
    if isinstance(module, torch.jit.ScriptModule) and hasattr(module, "forward"):
        nodes = list(_nodes(module.inlined_graph))
        if any(node.kind().startswith(_QUANTISING) for node in nodes):
            return _INT8
        return _FIXED if any(map(_is_fixed_to_cpu, nodes)) else ""
    if is_quantised(module):
        return _INT8
    return next(filter(None, map(_reason, module.children())), "")


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _is_fixed_to_cpu(node: Any) -> bool:
    if node.kind() != "prim::Constant":
        return any(word in node.kind() for word in _OF_MKLDNN)
    if node.output().type().kind() not in ("TensorType", "ListType", "DeviceObjType"):
        return False
    for value in tree_leaves(node.output().toIValue()):
        # A tensor without dimensions is a number, which mixes with any device.
        device = value.device if isinstance(value, Tensor) and value.ndim else value
        if isinstance(device, torch.device) and device.type == "cpu":
            return True
    return False
