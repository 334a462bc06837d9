"""Runs shards and training on a Dask cluster. Models and samples travel over the wire."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn

from ...cache.dependencies import count_as_read, files_in, watching
from ...errors import BenchError, describe
from ...plugin.entries import Model
from ...plugin.setups import ModelSetup
from ...training.trained_models import trained_tensors
from ..devices import worker_device
from ..settings.settings import Settings
from ..shard import Block, Shard
from ..shard_runner import Done, ShardRunner
from .shipping import packed, packed_stage, unpacked, unpacked_stage

_QUEUED_PER_WORKER = 2
_CONNECT_SECONDS = 20
_ONE_AT_A_TIME = Lock()
"""Whatever a worker's threads: they would share the global generators."""


def run_on_cluster(
    stage: ShardRunner, work: Iterator[tuple[Shard, Block]], settings: Settings
) -> Generator[tuple[Shard, Done], None, None]:
    """Yields each shard as it finishes. What a lost worker was doing is done again by another."""
    with ExitStack() as stack:
        client = _connect(settings, stack)
        from distributed import as_completed

        plugin = _stage_plugin(packed_stage(stage, settings.device))
        try:
            client.register_plugin(plugin)
        except Exception as error:
            raise BenchError(
                f"A worker could not load the models ({describe(error)}). Install the same "
                "bench, plugins and model code on every worker."
            ) from error
        stack.callback(client.unregister_worker_plugin, plugin.name)
        running = as_completed()
        shards: dict[str, tuple[Shard, Block]] = {}

        def top_up() -> None:
            # Only a few blocks are in flight, so the data need not fit in memory.
            room = _QUEUED_PER_WORKER * max(len(client.nthreads()), 1) - len(shards)
            for shard, block in islice(work, max(room, 0)):
                future = client.submit(_run, plugin.name, packed((shard, block)), pure=False)
                shards[future.key] = shard, block
                running.add(future)

        top_up()
        for future in running:
            shard, block = shards.pop(future.key)
            try:
                done = future.result()
            except Exception as error:  # such as a shard that has killed one worker after another
                done = stage.failure(shard, block, error), None
            yield shard, done
            top_up()


def train_on_cluster(
    settings: Settings, entry: Model, setup: ModelSetup, network: nn.Module
) -> dict[str, Tensor]:
    """Trains as one job, on a worker's own device."""
    job = packed((entry, replace(setup, device=torch.device("cpu")), network))
    with ExitStack() as stack:
        client = _connect(settings, stack)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")  # it holds the training data
        try:
            tensors, files = client.submit(_train, job, settings.device, pure=False).result()
            count_as_read(files)
            return dict(tensors)
        except Exception as error:
            raise BenchError(
                f"A worker could not train {entry.name} ({describe(error)}). It needs the same "
                "packages, and image files under the same path. Or run `bench train` here first."
            ) from error


def _connect(settings: Settings, stack: ExitStack) -> Any:
    """A client that is given an address only connects. It listens on no port."""
    if find_spec("distributed") is None:
        raise BenchError("--scheduler needs Dask: pip install distributed")
    from distributed import Client

    try:
        return stack.enter_context(Client(settings.scheduler, timeout=_CONNECT_SECONDS))
    except (OSError, ValueError, TypeError) as error:  # the last, for TLS without a certificate
        raise BenchError(
            f"No Dask scheduler answers at {settings.scheduler} ({describe(error)}). "
            "Start it, or check the address and, for tls://, Dask's TLS settings."
        ) from error


def _stage_plugin(content: bytes) -> Any:
    """A Dask plugin, so that a worker that joins or restarts later gets the stage too."""
    from uuid import uuid4

    from distributed import WorkerPlugin

    class StagePlugin(WorkerPlugin):
        name = f"bench-{uuid4().hex}"

        def setup(self, worker: Any) -> None:
            self.stage = unpacked_stage(content, _number(worker))

    return StagePlugin()


def _number(worker: Any) -> int:
    """The one that its name ends in."""
    end = str(worker.name).rpartition("-")[2]
    return int(end) if end.isdigit() else 0


def _run(plugin_name: str, job: bytes) -> Done:
    from distributed import get_worker

    plugin: Any = get_worker().plugins[plugin_name]
    with _ONE_AT_A_TIME:
        return plugin.stage.run(*unpacked(job))


def _train(job: bytes, device: str | None) -> tuple[dict[str, Tensor], list[str]]:
    """The trained tensors, and the files that training read."""
    from distributed import get_worker

    entry, setup, network = unpacked(job)
    setup = replace(setup, device=worker_device(device, _number(get_worker())))
    with _ONE_AT_A_TIME, watching() as sources:
        tensors = trained_tensors(entry, setup, network)
    return tensors, files_in(sources)
