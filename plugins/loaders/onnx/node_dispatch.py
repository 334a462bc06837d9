"""From an ONNX node to a call of its torch operator, or the reason why there is none."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

import onnx

from .classical import CLASSICAL
from .graphs import ML, attributes_of, plain
from .operations import OPERATIONS
from .quantisation import quantised_lstm
from .random_values import RANDOM
from .values import Untranslatable

_MICROSOFT = "com.microsoft"
_DOMAINS: dict[str, dict[str, Callable[..., Any]]] = {
    "ai.onnx": OPERATIONS,
    ML: CLASSICAL,
    _MICROSOFT: {"DynamicQuantizeLSTM": quantised_lstm},
}
OPERATORS = OPERATIONS | CLASSICAL | _DOMAINS[_MICROSOFT]

_OLDEST_OPSET = 7  # before it, broadcasting had other rules
_RESIZE_WITH_COORDINATES = 11
_SOFTMAX_ALONG_ONE_AXIS = 13
_LABELS = ("classlabels_ints", "classlabels_strings")
_WITHOUT_EFFECT = {
    # These repeat the shape of the weights.
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose"), ("kernel_shape",)),
    **dict.fromkeys(("RNN", "GRU", "LSTM", "DynamicQuantizeLSTM"), ("hidden_size",)),
    **dict.fromkeys(RANDOM, ("dtype", "seed")),
    "BatchNormalization": ("momentum",),  # for training
    "Cast": ("saturate", "round_mode"),  # for 8-bit floats, which are refused
    "Dropout": ("ratio", "seed"),  # for training
    "LinearClassifier": (*_LABELS, "multi_class"),  # for the label, which is not translated
    "MaxPool": ("storage_order",),  # for the indices, which are not translated
    "Resize": ("extrapolation_value",),  # for a coordinate mode that is refused
    "SVMClassifier": _LABELS,
}


@dataclass(frozen=True)
class Step:
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


def step_of(node: onnx.NodeProto, opsets: dict[str, int]) -> Step:
    """An attribute must be one that the operator implements, or else have its default value."""
    name, domain = node.op_type, node.domain or "ai.onnx"
    if name not in _DOMAINS.get(domain, ()):
        raise Untranslatable(f"the operator {name} is not supported")
    opset = opsets[domain]
    oldest = _RESIZE_WITH_COORDINATES if name == "Resize" else _OLDEST_OPSET
    if domain == "ai.onnx" and opset < oldest:
        raise Untranslatable(f"{name} is not supported in an opset older than {oldest}")
    signature = inspect.signature(OPERATORS[name])
    if domain == _MICROSOFT:  # onnx has no schema for it, and it has the attributes of an LSTM
        known = onnx.defs.get_schema("LSTM").attributes
    else:
        known = onnx.defs.get_schema(name, opset, ML if domain == ML else "").attributes
    attributes = {}
    for key, value in attributes_of(node).items():
        if key in _WITHOUT_EFFECT.get(name, ()):
            continue
        if key in known and _implements(signature.parameters.get(key), value):
            attributes[key] = value
        elif key in signature.parameters or not _is_default(known.get(key), value):
            raise Untranslatable(f"{name} with {key}={str(value)[:40]} is not supported")
    if name.endswith("Softmax") and opset < _SOFTMAX_ALONG_ONE_AXIS:
        attributes = {"axis": 1, "flatten": True} | attributes
    if name == "Split":
        attributes["num_outputs"] = len(node.output)
    try:
        signature.bind(*node.input, **attributes)
    except TypeError as error:
        raise Untranslatable(f"this use of {name} is not supported: {error}") from error
    return Step(name, tuple(node.input), tuple(node.output), attributes)


def _implements(parameter: inspect.Parameter | None, value: Any) -> bool:
    if parameter is None:
        return False
    return get_origin(parameter.annotation) is not Literal or value in get_args(
        parameter.annotation
    )


def _is_default(attribute: Any, value: Any) -> bool:
    if attribute is None or not attribute.default_value.type:
        return False
    return plain(attribute.default_value) == value
