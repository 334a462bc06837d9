"""Asks a served model about one batch, and checks its reply."""

import re
import uuid
from collections.abc import Sequence
from urllib.parse import unquote

import numpy as np

import bench

from .address import Address
from .connection import Connection
from .inputs import ServerInput
from .protocol import InferenceResponse, Malformed, inference_request, inference_response
from .secret import shown

TopFew = list[list[tuple[int, float]]]
"""For each input, some classes with their scores."""

_FIRST_FIX = (
    "If the request is at fault, state what the server takes with --set remote.batch_size=N, "
    "remote.input=NAME, remote.datatype=TYPE, remote.shape=-1,N or remote.outputs=NAME."
)
_LATER_FIX = "If the batch is too large, --set remote.batch_size=N."
_CLASSIFICATION = re.compile(r"(-?\d+\.\d+(?:[eE][-+]?\d+)?):(\d{1,9})(?::.*)?")
"""Triton's SCORE:INDEX[:LABEL]."""


class ServedModel:
    """A function from a batch [B, ...] to the outputs by name, each [B, ...]. One request a call.

    Its attributes are private, which keeps them out of a run's hashes.
    """

    def __init__(
        self,
        address: Address,
        connection: Connection,
        inlet: ServerInput,
        outputs: Sequence[str],
        binary: bool,
    ) -> None:
        """Without `outputs`, the server chooses which to give."""
        self._address, self._connection, self._inlet = address, connection, inlet
        self._outputs, self._binary = outputs, binary
        self._version, self._has_answered = unquote(address.version or ""), False

    def __call__(self, x: np.ndarray) -> dict[str, np.ndarray] | TopFew:
        request_id, url = uuid.uuid4().hex, self._address.url
        sent = self._inlet.for_request(x)
        body = inference_request(request_id, self._inlet.tensor, sent, self._outputs, self._binary)
        fix = _LATER_FIX if self._has_answered else _FIRST_FIX
        reply = self._connection.request(f"{url}/infer", body, fix)
        try:
            response, arrays = inference_response(reply)
            if response.id and response.id != request_id:
                raise Malformed("it has the id of another request")
            self._require_same_version(response)
            rows = {name: self._rows(name, arrays[name], len(x)) for name in self._chosen(arrays)}
            self._has_answered = True
            return _classifications(rows) or rows
        except Malformed as fault:
            cause = str(fault)
        raise bench.BenchError(f"The reply of {url} is malformed ({cause}). Check the server.")

    def _require_same_version(self, response: InferenceResponse) -> None:
        version = response.model_version or self._version
        self._version = self._version or version
        if version != self._version:
            raise bench.BenchError(
                f"{self._address.url} answered with version {shown(version)} of the model in place "
                f"of {shown(self._version)}, and a figure is about one model. Give a URL that "
                "always leads to one version, such as …/versions/VERSION."
            )

    def _chosen(self, arrays: dict[str, np.ndarray]) -> Sequence[str]:
        """In an order that does not depend on the reply's."""
        if not arrays:
            raise Malformed("it has no outputs")
        if missing := [name for name in self._outputs if name not in arrays]:
            raise bench.BenchError(
                f"The reply of {self._address.url} lacks the output '{shown(missing[0])}', and has "
                f"{shown(', '.join(arrays))}. Choose outputs with --set remote.outputs=NAME,…."
            )
        return self._outputs or sorted(arrays)

    def _rows(self, name: str, values: np.ndarray, count: int) -> np.ndarray:
        if self._inlet.layout.batch == 1 and values.shape[:1] != (1,):
            values = values[None]  # a model for one input need not have a batch axis
        if values.shape[:1] != (count,) or values.size == 0:
            raise bench.BenchError(
                f"{self._address.url} was sent {count} inputs, and its output '{shown(name)}' has "
                f"the shape {list(values.shape)}. If it takes fewer at once, --set "
                "remote.batch_size=N. If that output is not an answer, name the others with --set "
                "remote.outputs=NAME,…."
            )
        return values.astype(np.float32) if values.dtype == np.float16 else values


def _classifications(outputs: dict[str, np.ndarray]) -> TopFew | None:
    """If the one output holds texts such as "0.93:7:cat"."""
    values, *others = outputs.values()
    if others or values.dtype.kind != "U":
        return None
    found = [match for text in values.flat if (match := _CLASSIFICATION.fullmatch(text))]
    if len(found) < values.size:
        return None
    pairs, width = [(int(match[2]), float(match[1])) for match in found], values[0].size
    return [pairs[start : start + width] for start in range(0, len(pairs), width)]
