"""A small server of the Open Inference Protocol on loopback, which counts and can misbehave."""

import json
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch

import bench
from bench_plugins.loaders import REMOTE

WEIGHTS = np.random.default_rng(0).normal(size=(6, 3))
X = np.random.default_rng(1).random((12, 6), np.float32)
JSON_LENGTH = "Inference-Header-Content-Length"
TYPES = {"f": "FP", "i": "INT", "u": "UINT"}


def linear(x):
    """Row by row, so that no answer depends on the batch."""
    flat = x.reshape(len(x), -1)[:, :6].astype(float)
    return ((flat - 0.5)[:, :, None] * WEIGHTS).sum(1).astype(np.float32)


Y = linear(X).argmax(1)


def tensor(name, datatype, *shape):
    return {"name": name, "datatype": datatype, "shape": list(shape)}


def output(name, values):
    kind, bits = values.dtype.kind, 8 * values.itemsize
    datatype = f"{TYPES[kind]}{bits}" if kind in TYPES else {"b": "BOOL", "U": "BYTES"}[kind]
    return tensor(name, datatype, *values.shape) | {"data": values.ravel().tolist()}


def dtype_of(datatype):
    return datatype.lower().replace("fp", "float")


@dataclass
class Reply:
    """As a fault, it is sent in place of running the model."""

    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)


class Server:
    """`faults[n]` meets inference request n, and `fault_from = n, fault` all from there on.

    A fault is a `Reply`, or a function from the right message to another. It may raise
    `ConnectionError` to drop the connection.
    """

    def __init__(self, inputs=None, outputs=None, model=lambda x: {"scores": linear(x)}):
        self.model, self.faults, self.fault_from = model, {}, (np.inf, None)
        self.metadata = {
            "name": "net",
            "platform": "",
            "inputs": [tensor("x", "FP32", -1, 6)] if inputs is None else inputs,
            "outputs": [tensor("scores", "FP32", -1, 3)] if outputs is None else outputs,
        }
        self.pages = {}
        """Other replies to GET, by path."""
        self.headers, self.paths = [], []
        """Of every request."""
        self.requests, self.times = [], []
        """Of every inference request."""
        self.batches = []
        """Those that the model ran on."""
        self.port, self._sockets, self._listener, self._timer = 0, [], None, None
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v2/models/net"

    @property
    def received(self):
        return sum(map(len, self.batches))

    def start(self):
        self._listener = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._listener.owner, self.port = self, self._listener.server_port
        threading.Thread(target=self._listener.serve_forever, args=[0.002], daemon=True).start()

    def die(self, back_after=None):
        listener, self._listener = self._listener, None
        if listener:
            listener.shutdown()
            listener.socket.close()
        for one in self._sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
        if back_after:
            self._timer = threading.Timer(back_after, self.start)
            self._timer.start()

    def close(self):
        if self._timer:
            self._timer.join()
        self.die()

    def get(self, path):
        if path in self.pages:
            return self.pages[path]
        if path.partition("/versions/")[0].endswith("/v2/models/net"):
            return Reply(200, self.metadata)
        return Reply(404, {"error": "no such model"})

    def infer(self, content, headers):
        end = int(headers.get(JSON_LENGTH, len(content)))
        request, number = json.loads(content[:end]), len(self.requests)
        self.requests.append(request)
        self.times.append(time.monotonic())
        first, lasting = self.fault_from
        fault = self.faults.get(number, lasting if number >= first else None)
        if isinstance(fault, Reply):
            return fault
        (given,) = request["inputs"]
        dtype = dtype_of(given["datatype"])
        x = (
            np.array(given["data"], dtype)
            if "data" in given
            else np.frombuffer(content[end:], dtype)
        )
        self.batches.append(x.reshape(given["shape"]))
        made = self.model(self.batches[-1])
        message = {"id": request["id"], "outputs": [output(*item) for item in made.items()]}
        changed = fault(message) if fault else message
        return changed if isinstance(changed, Reply) else Reply(200, changed)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def setup(self):
        super().setup()
        self.server.owner._sockets.append(self.connection)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self._send(self._owner().get(self.path))

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self._send(self._owner().infer(content, self.headers))

    def _owner(self):
        owner = self.server.owner
        owner.headers.append(dict(self.headers))
        owner.paths.append(self.path)
        return owner

    def _send(self, reply):
        parts = reply.body
        if not hasattr(parts, "__next__"):  # a generator of bytes trickles
            parts = [parts if isinstance(parts, bytes) else json.dumps(parts).encode()]
            reply = Reply(reply.status, None, {"Content-Length": len(parts[0])} | reply.headers)
        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        for part in parts:
            self.wfile.write(part)

    def log_message(self, *_):
        pass


def slow(seconds):
    return lambda message: time.sleep(seconds) or message


def dropped(message):
    raise ConnectionResetError


def with_output(**changes):
    return lambda message: message | {"outputs": [message["outputs"][0] | changes]}


def one_row_short(message):
    first = message["outputs"][0]
    rows, width = first["shape"]
    return with_output(shape=[rows - 1, width], data=first["data"][:-width])(message)


def load(url, sample_shape=(6,), sources=None, channels=None, **params):
    """What the loader gives the host."""
    dataset = bench.Dataset(
        labels=bench.Labels(names=("0", "1", "2"), main=(0, 1, 2), exclusive=True),
        test=None,
        domain=bench.ArrayDomain(channels=channels),
    )
    setup = bench.LoaderSetup(
        source=url,
        dataset=dataset,
        input_shape=sample_shape,
        params=REMOTE.params(**params),
        sources=(url,) if sources is None else sources,
    )
    return REMOTE.load(setup)


def ask(loaded, x=X):
    """One batch, with the loader's retries."""
    x = x.numpy() if isinstance(x, torch.Tensor) else x
    return loaded.judged.persist(lambda: loaded.judged.call(x))
