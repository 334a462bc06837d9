"""Reads a served model's metadata, and makes a function of it."""

import math
from functools import partial
from hashlib import sha256

import bench

from .address import Address, parse_address
from .connection import Connection
from .inputs import ServerInput, declared_input, server_input
from .params import RemoteParams
from .protocol import M, Malformed, ModelMetadata, ServerMetadata, TritonConfig, parse
from .retries import Transient, with_retries
from .served_model import ServedModel
from .token_scope import gets_token

_RATE = 20
"""Requests a second, for a server on another machine, which others may be using."""
_BATCH = 64
_VALUES = 2**17
"""In a request. As JSON they stay under the 4 MB that many gateways allow."""
_FIRST_CONNECTION = 3.0
"""Seconds of patience with a server that has never answered, whose URL may be mistyped."""


def load(setup: bench.LoaderSetup) -> bench.Loaded:
    address, params = parse_address(setup.source), setup.params
    rate = params.rate or (math.inf if address.is_loopback else _RATE)
    connection = Connection(address, gets_token(address, setup.sources), params.timeout, rate)
    metadata = _metadata(address, connection, params)
    inlet = server_input(declared_input(metadata, params), setup)
    server = _optional(ServerMetadata, connection, address.server_url, params.patience)
    most = 0
    if "model_configuration" in server.extensions:
        config = _optional(TritonConfig, connection, f"{address.url}/config", params.patience)
        most = config.max_batch_size
    outputs = params.outputs or [output.name for output in metadata.outputs or ()]
    # A version that is added on the server does not change the one in the URL.
    identity = metadata.model_dump_json(exclude={"versions"} if address.version else None)
    return bench.Loaded(
        name=address.row,
        judged=bench.Function(
            ServedModel(address, connection, inlet, outputs, _is_binary(server, metadata, inlet)),
            remote=True,
            batch_sizes=_batch_sizes(inlet, params.batch_size, most),
            retry=partial(with_retries, patience=params.patience),
        ),
        signature=bench.Signature(
            dtype=inlet.layout.dtype, channels=inlet.layout.channels_of(inlet.sample_shape)
        ),
        digest=sha256(f"{address.url} {identity}".encode()).hexdigest(),
        notes=(*_assumptions(metadata, inlet, params), *inlet.layout.notes(inlet.sample_shape)),
    )


def _metadata(address: Address, connection: Connection, params: RemoteParams) -> ModelMetadata:
    to_connect = None if "patience" in params.model_fields_set else _FIRST_CONNECTION
    request = partial(connection.request, address.url, fix="Check the model's name and version.")
    reply = with_retries(request, params.patience, to_connect)
    try:
        return parse(ModelMetadata, reply.content)
    except Malformed as fault:
        cause = str(fault)
    raise bench.BenchError(
        f"The metadata at {address.url} is malformed ({cause}). Check that the server speaks the "
        "Open Inference Protocol."
    )


def _optional(kind: type[M], connection: Connection, url: str, patience: float) -> M:
    """Gateways often pass a model's own paths alone. No answer depends on what these would say."""

    def attempt() -> M:
        try:
            return parse(kind, connection.request(url).content)
        except (bench.BenchError, Malformed) as fault:
            if isinstance(fault, Transient) and fault.retry_after:
                raise
            return kind()

    return with_retries(attempt, patience)


def _is_binary(server: ServerMetadata, metadata: ModelMetadata, inlet: ServerInput) -> bool:
    """Triton and KServe take no FP16 in JSON. KServe has the extension, but does not list it."""
    has_extension = "binary_tensor_data" in server.extensions or server.name == "kserve"
    tensors = inlet.tensor, *(metadata.outputs or ())
    return has_extension and any(tensor.datatype == "FP16" for tensor in tensors)


def _batch_sizes(inlet: ServerInput, asked: int | None, most: int) -> tuple[int, int]:
    """`most` is the server's own limit, or 0."""
    if (fixed := inlet.layout.batch) is None:
        usual = min(_BATCH, max(1, _VALUES // math.prod(inlet.sample_shape)))
        return 1, min(asked or usual, most or asked or usual)
    if asked is not None and asked < fixed:
        raise bench.BenchError(
            f"remote.batch_size = {asked}, but the model takes exactly {fixed} inputs at once. "
            "Leave it out."
        )
    return fixed, fixed


def _assumptions(metadata: ModelMetadata, inlet: ServerInput, params: RemoteParams) -> list[str]:
    notes = []
    if not metadata.inputs:
        shape = list(inlet.tensor.shape or (-1, *inlet.sample_shape))
        notes.append(
            f"Its server describes no input, so it is sent '{inlet.tensor.name}' as "
            f"{inlet.tensor.datatype} {shape}."
        )
    if not (metadata.outputs or params.outputs):
        notes.append(
            "Its server lists no outputs, so only the default ones are read. If it gives scores "
            "on request, an attacker has them: ask with --set remote.outputs=predict_proba."
        )
    return notes
