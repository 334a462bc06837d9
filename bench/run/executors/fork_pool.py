"""Runs work in forks of this process, which inherit its models and code as they are."""

import multiprocessing
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from multiprocessing.connection import Connection, wait
from threading import Thread
from typing import Any

import torch

from ...runtime.cores import threads_for, usable_cores
from .executor import Done, Executor, Item, Workload

_SECONDS_BETWEEN_LOOKS = 0.25
_LOOKS_UNTIL_STUCK, _LEAST_CPU_SECONDS = 20, 1e-3


def can_fork() -> bool:
    """Elsewhere a fork is unsafe. With a GPU present, autograd refuses to run in one."""
    is_fork = multiprocessing.current_process().daemon
    return sys.platform == "linux" and not is_fork and not torch.accelerator.is_available()


class ForkPool(Executor[Item, Done]):
    """With a `count` under 2, it works in this process. Items must be picklable.

    `light` work runs on one thread. Otherwise the forks share the cores.
    """

    def __init__(self, workload: Workload[Item, Done], count: int, light: bool = True) -> None:
        super().__init__(workload)
        self._count, self._light = count, light
        self._threads = 1 if light else usable_cores() // count
        self._forks: dict[Connection, tuple[Any, Any]] = {}
        """Each one's process, and the shared cell that holds its progress."""
        self._busy: dict[Connection, Item] = {}
        self._here: list[Item] = []
        """The item that this process is at."""

    def _start(self) -> None:
        self._cleanup.callback(self._end_forks)
        # Where the system has no room for another process, fewer do the work.
        with suppress(OSError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork")
            for _ in range(self._count if self._count > 1 else 0):
                self._fork()
        self._cleanup.enter_context(threads_for(self._light))

    def _end_forks(self) -> None:
        while self._forks:
            pipe, (process, _cell) = self._forks.popitem()
            process.kill()
            process.join()
            pipe.close()

    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, Done]]:
        """An item that fails or stalls in a fork is run again here."""
        items, idle, lost = iter(items), list(self._forks), list[Item]()
        while True:
            for pipe, item in zip(idle, items, strict=False):
                self._busy[pipe] = item
                with suppress(OSError):  # it has died, which reading from it shows
                    pipe.send_bytes(pickle.dumps(item))
            if not self._busy:
                break
            ready: Any = wait(list(self._busy))[0]
            item, idle = self._busy.pop(ready), [ready]
            try:
                done = pickle.loads(ready.recv_bytes())
            except (EOFError, OSError):
                lost, idle = [*lost, item], []
            else:
                yield item, done
        self._end_forks()
        for item in chain(lost, items):
            self._here = [item]
            yield item, self._workload.run(item)

    def under_way(self) -> list[tuple[Item, int]]:
        busy, forks = dict(self._busy), dict(self._forks)
        away = [(item, forks[pipe][1].value) for pipe, item in busy.items() if pipe in forks]
        return away or [(item, self._workload.progress()) for item in self._here]

    def _fork(self) -> None:
        context = multiprocessing.get_context("fork")
        (ours, theirs), cell = context.Pipe(), context.RawValue("q")
        process = context.Process(target=self._watch, args=(theirs, cell, os.getpid()), daemon=True)
        with theirs:
            process.start()
        self._forks[ours] = process, cell

    def _watch(self, pipe: Connection, cell: Any, parent: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # OpenMP and HiGHS keep a pool for each calling thread. This one's was lost in the fork.
        server = Thread(target=self._serve, args=(pipe,), daemon=True)
        server.start()
        # An item that takes no CPU time is waiting for some other thread that was lost.
        stalled, used = 0, 0.0
        while server.is_alive() and os.getppid() == parent and stalled < _LOOKS_UNTIL_STUCK:
            cell.value = self._workload.progress()
            server.join(_SECONDS_BETWEEN_LOOKS)
            before, used = used, time.process_time() - time.thread_time()
            stalled = stalled + 1 if self._here and used - before < _LEAST_CPU_SECONDS else 0
        os._exit(1)

    def _serve(self, pipe: Connection) -> None:
        torch.set_num_threads(self._threads)
        with suppress(BaseException):  # `map` then runs the item itself, and meets the same error
            while True:
                self._here = [pickle.loads(pipe.recv_bytes())]
                done, self._here = self._workload.run(self._here[0]), []
                sys.stdout.flush()
                if self._workload.has_failed(done):  # the fork may be the cause
                    return
                pipe.send_bytes(pickle.dumps(done))
