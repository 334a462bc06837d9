"""Runs shards in `--workers` processes on this machine, which may each have a GPU."""

from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, NamedTuple

from ...errors import BenchError, describe
from ...runtime.cores import usable_cores
from ...runtime.worker_process import WorkerDied, WorkerProcess
from ..shard import Block, Shard
from ..shard_runner import Done, ShardRunner
from .shipping import packed, packed_stage, unpacked, unpacked_stage

_MOST_DEATHS = 3
"""A shard that has ended so many workers is taken for the cause."""


class _Task(NamedTuple):
    shard: Shard
    block: Block
    deaths: int = 0


def run_on_workers(
    stage: ShardRunner, work: Iterator[tuple[Shard, Block]], count: int, device: str | None
) -> Generator[tuple[Shard, Done], None, None]:
    """Yields each shard as it finishes. A worker that dies is replaced, and its shard redone."""
    setup, threads = packed_stage(stage, device), str(max(1, usable_cores() // count))
    running: dict[Future[Done], tuple[int, _Task]] = {}
    workers: dict[int, WorkerProcess] = {}
    with ThreadPoolExecutor(count) as callers, ExitStack() as stack:

        def start(number: int, task: _Task) -> None:
            is_new = number not in workers
            if is_new:
                environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
                workers[number] = WorkerProcess(environment)
                stack.callback(workers[number].close)
            job = packed((task.shard, task.block))
            future = callers.submit(_ask, workers[number], number, setup if is_new else None, job)
            running[future] = number, task

        # Only one block for each worker is in flight, so the data need not fit in memory.
        for number, (shard, block) in zip(range(count), work, strict=False):
            start(number, _Task(shard, block))
        while running:
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            number, task = running.pop(future)
            try:
                done = future.result()
            except WorkerDied as error:
                workers.pop(number).close()
                if task.deaths + 1 < _MOST_DEATHS:
                    start(number, task._replace(deaths=task.deaths + 1))
                    continue
                done = stage.failure(task.shard, task.block, error), None
            yield task.shard, done
            if following := next(work, None):
                start(number, _Task(*following))


def _ask(worker: WorkerProcess, number: int, setup: bytes | None, job: bytes) -> Done:
    """`setup` is for a worker that has no stage yet."""
    if setup is not None:
        try:
            fault = worker.call(_load, setup, number)
        except WorkerDied as error:
            fault = str(error)
        if fault:
            raise BenchError(f"A worker could not load the models ({fault}). Leave out --workers.")
    done: Done = worker.call(_run, job)
    return done


def _load(kept: dict[str, Any], setup: bytes, number: int) -> str:
    """What went wrong, if anything."""
    try:
        kept["stage"] = unpacked_stage(setup, number)
    except Exception as error:
        return describe(error)
    return ""


def _run(kept: dict[str, Any], job: bytes) -> Done:
    stage: ShardRunner = kept["stage"]
    return stage.run(*unpacked(job))
