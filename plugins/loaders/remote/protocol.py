"""The messages of the Open Inference Protocol over HTTP, with its binary tensor data extension.

The specification is at github.com/kserve/open-inference-protocol.
"""

import json
import math
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from .connection import Body
from .secret import shown, without_token

M = TypeVar("M", bound=BaseModel)

DTYPES = {
    "BOOL": "bool",
    **{f"UINT{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
TEXTS = ("BYTES", "STRING")
"""Triton has used the second name."""

_JSON_LENGTH = "Inference-Header-Content-Length"
_Text = Annotated[str, AfterValidator(without_token)]


class Malformed(Exception):
    """Its text says what is wrong with a reply, as in "it is not JSON"."""


class _Message(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, protected_namespaces=())


class TensorMetadata(_Message):
    name: _Text
    datatype: _Text
    shape: tuple[int, ...]
    """With −1 for a side of any size."""


class ModelMetadata(_Message):
    name: _Text
    versions: list[_Text] | None = None
    platform: _Text | None = None
    inputs: list[TensorMetadata] | None = None
    outputs: list[TensorMetadata] | None = None


class ServerMetadata(_Message):
    name: str = ""
    extensions: list[str] = []


class TritonConfig(_Message):
    max_batch_size: int = Field(0, ge=0)


class OutputTensor(TensorMetadata):
    parameters: dict[str, Any] | None = None
    data: Any = None


class InferenceResponse(_Message):
    id: str | None = None
    model_version: _Text | None = None
    outputs: list[OutputTensor]


def parse(kind: type[M], content: bytes) -> M:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
    if first["type"] == "json_invalid":
        raise Malformed(f"it is not JSON: {shown(content.decode(errors='replace')) or 'nothing'}")
    place = shown(".".join(map(str, first["loc"]))) or "the whole"
    raise Malformed(f"{place}: {first['msg'].lower()}")


def inference_request(
    request_id: str, tensor: TensorMetadata, x: np.ndarray, outputs: Sequence[str], binary: bool
) -> Body:
    """`x` has the shape and the type in which it is sent."""
    given: dict[str, Any] = {"name": tensor.name, "datatype": tensor.datatype, "shape": x.shape}
    request: dict[str, Any] = {"id": request_id, "inputs": [given]}
    if outputs:
        request["outputs"] = [{"name": name} for name in outputs]
    if not binary:
        given["data"] = x.ravel().tolist()
        return Body(_as_json(request), {"Content-Type": "application/json"})
    given["parameters"] = {"binary_data_size": x.nbytes}
    request["parameters"] = {"binary_data_output": True}
    for output in request.get("outputs", ()):  # KServe goes by these, where there are any
        output["parameters"] = {"binary_data": True}
    head = _as_json(request)
    headers = {"Content-Type": "application/octet-stream", _JSON_LENGTH: str(len(head))}
    return Body(head + x.astype(x.dtype.newbyteorder("<")).tobytes(), headers)


def _as_json(request: dict[str, Any]) -> bytes:
    return json.dumps(request, separators=(",", ":")).encode()


def inference_response(body: Body) -> tuple[InferenceResponse, dict[str, np.ndarray]]:
    """The message, and its outputs by name, each in the shape that it states."""
    stated = body.headers.get(_JSON_LENGTH, "")
    end = int(stated) if stated.isdecimal() and len(stated) < 20 else len(body.content)
    response, arrays = parse(InferenceResponse, body.content[:end]), {}
    for output in response.outputs:
        size, raw = (output.parameters or {}).get("binary_data_size"), None
        if isinstance(size, int):
            raw, end = body.content[end : end + size], end + size
        try:
            if output.name in arrays:
                raise Malformed("comes twice")
            arrays[output.name] = _array(output, raw)
        except Malformed as fault:
            raise Malformed(f"its output '{shown(output.name)}' {fault}") from None
    return response, arrays


def _array(output: OutputTensor, raw: bytes | None) -> np.ndarray:
    if output.datatype not in (*DTYPES, *TEXTS):
        raise Malformed(f"has the type {shown(output.datatype)}, which cannot be read")
    values = _from_json(output) if raw is None else _from_bytes(raw, output.datatype)
    fits = values.ndim == 1 or values.squeeze().shape == tuple(n for n in output.shape if n != 1)
    if not fits or values.size != math.prod(output.shape) or min(output.shape, default=0) < 0:
        found = " × ".join(map(str, values.shape))
        raise Malformed(f"has {found} values for the shape {shown(str(list(output.shape)))}")
    # The logarithm of a probability of 0 is a score like any other.
    if values.dtype.kind == "f" and (np.isnan(values) | np.isposinf(values)).any():
        raise Malformed("has NaN or infinity")
    return values.reshape(output.shape)


def _from_json(output: OutputTensor) -> np.ndarray:
    if not isinstance(output.data, list):
        raise Malformed("has no data")
    values = np.array(output.data, object)
    kinds = set(map(type, values.ravel()))
    if list in kinds:
        raise Malformed("has rows of different lengths")
    if type(None) in kinds:
        raise Malformed("has null, which stands for NaN or infinity")
    if output.datatype in TEXTS and kinds <= {str}:
        return np.array([without_token(text) for text in values.flat], str).reshape(values.shape)
    if output.datatype in DTYPES and kinds <= {int, float, bool}:
        try:
            with np.errstate(over="raise"):
                typed = values.astype(DTYPES[output.datatype])
            if typed.dtype.kind == "f" or (typed == values).all():
                return typed
        except (ArithmeticError, ValueError):
            pass
    raise Malformed(f"has values that are not of its type {output.datatype}")


def _from_bytes(raw: bytes, datatype: str) -> np.ndarray:
    if datatype in DTYPES:
        dtype = np.dtype(DTYPES[datatype])
        if len(raw) % dtype.itemsize:
            raise Malformed("is cut short")
        return np.frombuffer(raw, dtype.newbyteorder("<")).astype(dtype)
    texts, end = [], 0
    while end < len(raw):  # each text follows its length, which takes four bytes
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        texts.append(without_token(raw[start:end].decode(errors="replace")))
    if end > len(raw):
        raise Malformed("is cut short")
    return np.array(texts, str)
