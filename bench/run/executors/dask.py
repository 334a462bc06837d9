"""Runs work on a Dask cluster. Models and samples travel over the wire."""

import pickle
import warnings
from concurrent.futures import Future
from importlib.util import find_spec
from threading import Lock
from typing import Any
from uuid import uuid4

from ...errors import BenchError, describe
from .executor import Done, Item, Workload
from .pickling import pack
from .remote import LoadFailed, RemoteExecutor

_QUEUED_PER_WORKER = 2
_CONNECT_SECONDS = 20
_ONE_AT_A_TIME = Lock()
"""A worker's threads would share the global generators."""


class DaskCluster(RemoteExecutor[Item, Done]):
    """It only connects to the scheduler at `address`, and listens on no port."""

    def __init__(self, workload: Workload[Item, Done], address: str) -> None:
        super().__init__(workload)
        self._address = address

    def _start(self) -> None:
        self._client = self._cleanup.enter_context(_connect(self._address))
        self._plugin = _workload_plugin(pack(self._workload))
        try:
            self._client.register_plugin(self._plugin)
        except Exception as error:
            advice = "Install the same bench, plugins and model code on every worker."
            raise LoadFailed(describe(error), advice) from error
        self._cleanup.callback(self._client.unregister_worker_plugin, self._plugin.name)

    def _capacity(self) -> int:
        return _QUEUED_PER_WORKER * max(1, len(self._client.nthreads()))

    def _submit(self, item: bytes) -> Future[Done]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # as with training data
            future: Future[Done] = self._client.get_executor(pure=False).submit(
                _run, self._plugin.name, item
            )
        return future


def _connect(address: str) -> Any:
    if find_spec("distributed") is None:
        raise BenchError("--scheduler needs Dask: pip install distributed")
    from distributed import Client

    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, TypeError) as error:  # the last, for TLS without a certificate
        raise BenchError(
            f"No Dask scheduler answers at {address} ({describe(error)}). "
            "Start it, or check the address and, for tls://, Dask's TLS settings."
        ) from error


def _workload_plugin(workload: bytes) -> Any:
    """A Dask plugin, so that a worker that joins or restarts later gets the workload too."""
    from distributed import WorkerPlugin

    class WorkloadPlugin(WorkerPlugin):
        name = f"bench-{uuid4().hex}"

        def setup(self, worker: Any) -> None:
            number = str(worker.name).rpartition("-")[2]
            self.workload = pickle.loads(workload)
            self.workload.start_on(int(number) if number.isdigit() else 0)

    return WorkloadPlugin()


def _run(plugin_name: str, item: bytes) -> Any:
    from distributed import get_worker

    plugin: Any = get_worker().plugins[plugin_name]
    with _ONE_AT_A_TIME:
        return plugin.workload.run(pickle.loads(item))
