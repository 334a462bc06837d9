"""Runs work in `--workers` fresh processes on this machine, which may each have a GPU."""

import pickle
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ...errors import describe
from ...runtime.cores import usable_cores
from .executor import Done, Item, Workload
from .pickling import pack
from .remote import LoadFailed, RemoteExecutor
from .worker_process import WorkerDied, WorkerProcess


class Workers(RemoteExecutor[Item, Done]):
    """A process starts only when there is an item for it, and is replaced if it dies."""

    def __init__(self, workload: Workload[Item, Done], count: int) -> None:
        super().__init__(workload)
        self._count = count
        self._processes: dict[int, WorkerProcess] = {}
        self._last_calls: dict[int, Future[Done]] = {}

    def _start(self) -> None:
        self._packed = pack(self._workload)
        self._callers = self._cleanup.enter_context(ThreadPoolExecutor(self._count))

    def _capacity(self) -> int:
        return self._count

    def _submit(self, item: bytes) -> Future[Done]:
        calls = self._last_calls
        number = len(calls)
        if number == self._count:
            number = next(n for n, call in calls.items() if call.done())
        workload = None
        if number not in calls or calls[number].exception():
            threads = str(max(1, usable_cores() // self._count))
            environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
            self._processes[number], workload = WorkerProcess(environment), self._packed
            self._cleanup.callback(self._processes[number].close)
        calls[number] = self._callers.submit(_ask, self._processes[number], number, workload, item)
        return calls[number]


def _ask(process: WorkerProcess, number: int, workload: bytes | None, item: bytes) -> Any:
    """`workload` is for a new process."""
    if workload is not None:
        try:
            fault = process.call(_load, workload, number)
        except WorkerDied as error:
            fault = str(error)
        if fault:
            raise LoadFailed(fault, "Leave out --workers.")
    return process.call(_run, item)


def _load(kept: dict[str, Any], workload: bytes, number: int) -> str:
    """Returns what went wrong, if anything."""
    try:
        kept["workload"] = pickle.loads(workload)
        kept["workload"].start_on(number)
    except Exception as error:
        return describe(error)
    return ""


def _run(kept: dict[str, Any], item: bytes) -> Any:
    return kept["workload"].run(pickle.loads(item))
