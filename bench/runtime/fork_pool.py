"""Forked copies of this process, which work side by side. They inherit models and code as is."""

import multiprocessing
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from multiprocessing.connection import Connection, wait
from threading import Thread
from typing import Any, Generic, Self, TypeVar

import torch

Job = TypeVar("Job")
Done = TypeVar("Done")

_SECONDS_BETWEEN_LOOKS = 0.25
_LOOKS_UNTIL_STUCK, _LEAST_CPU_SECONDS = 20, 1e-3


def can_fork() -> bool:
    """Elsewhere a fork is unsafe. With a GPU present, autograd refuses to run in one."""
    is_helper = multiprocessing.current_process().daemon
    return sys.platform == "linux" and not is_helper and not torch.accelerator.is_available()


class ForkPool(Generic[Job, Done]):
    """Runs `work` on jobs that can be pickled. With a `count` under 2, in this process.

    `progress` is asked in each helper now and then, for a number that `under_way` passes on.
    """

    def __init__(
        self,
        work: Callable[[Job], Done],
        count: int,
        threads: int = 1,
        progress: Callable[[], int] = int,
    ) -> None:
        self._work, self._count, self._threads, self._progress = work, count, threads, progress
        self._helpers: dict[Connection, tuple[Any, Any]] = {}
        """Each one's process, and the cell that holds its progress."""
        self._busy: dict[Connection, Job] = {}
        self._here: list[Job] = []
        """The job that this process is at."""

    def __enter__(self) -> Self:
        # Where the system has no room for another process, fewer do the work.
        with suppress(OSError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork")
            for _ in range(self._count if self._count > 1 else 0):
                self._fork()
        return self

    def __exit__(self, *_: object) -> None:
        while self._helpers:
            pipe, (process, _cell) = self._helpers.popitem()
            process.kill()
            process.join()
            pipe.close()

    def map(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Done]]:
        """In the order of finishing. A job that fails or stalls in a helper is run again here."""
        jobs, idle, lost = iter(jobs), list(self._helpers), list[Job]()
        while True:
            for pipe, job in zip(idle, jobs, strict=False):
                self._busy[pipe] = job
                with suppress(OSError):  # it has died, which reading from it shows
                    pipe.send_bytes(pickle.dumps(job))
            if not self._busy:
                break
            ready: Any = wait(list(self._busy))[0]
            job, idle = self._busy.pop(ready), [ready]
            try:
                done = pickle.loads(ready.recv_bytes())
            except (EOFError, OSError):
                lost, idle = [*lost, job], []
            else:
                yield job, done
        self.__exit__()
        for job in chain(lost, jobs):
            self._here = [job]
            yield job, self._work(job)

    def under_way(self) -> list[tuple[Job, int]]:
        """The jobs at work, the oldest first, each with its progress. Another thread may ask."""
        busy, helpers = dict(self._busy), dict(self._helpers)
        away = [(job, helpers[pipe][1].value) for pipe, job in busy.items() if pipe in helpers]
        return away or [(job, self._progress()) for job in self._here]

    def _fork(self) -> None:
        context = multiprocessing.get_context("fork")
        (ours, theirs), cell = context.Pipe(), context.RawValue("q")
        process = context.Process(target=self._watch, args=(theirs, cell, os.getpid()), daemon=True)
        with theirs:
            process.start()
        self._helpers[ours] = process, cell

    def _watch(self, pipe: Connection, cell: Any, parent: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # OpenMP and HiGHS keep a pool for each calling thread. This one's was lost in the fork.
        server = Thread(target=self._serve, args=(pipe,), daemon=True)
        server.start()
        # A job that takes no CPU time is waiting for some other thread that was lost.
        stalled, used = 0, 0.0
        while server.is_alive() and os.getppid() == parent and stalled < _LOOKS_UNTIL_STUCK:
            cell.value = self._progress()
            server.join(_SECONDS_BETWEEN_LOOKS)
            before, used = used, time.process_time() - time.thread_time()
            stalled = stalled + 1 if self._here and used - before < _LEAST_CPU_SECONDS else 0
        os._exit(1)

    def _serve(self, pipe: Connection) -> None:
        torch.set_num_threads(self._threads)
        with suppress(BaseException):  # `map` then runs the job itself, and meets the same error
            while True:
                self._here = [pickle.loads(pipe.recv_bytes())]
                done, self._here = self._work(self._here[0]), []
                sys.stdout.flush()
                pipe.send_bytes(pickle.dumps(done))
