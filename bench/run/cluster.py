"""Runs shards and training on Dask. Models and samples travel over the wire."""

import copyreg
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import BenchError, describe
from ..plugin.entries import Model
from ..plugin.files import MODULE_PREFIX
from ..plugin.setups import ModelSetup
from ..system.networks import trained_tensors
from .hardware import device_named
from .settings import Settings
from .shard import Block, Shard
from .stage import Done, Stage

_QUEUED_PER_WORKER = 2
_CONNECT_SECONDS = 20
_ONE_AT_A_TIME = Lock()
"""Whatever a worker's threads: they would share the global generators."""


def run_on_cluster(
    stage: Stage, work: Iterator[tuple[Shard, Block]], settings: Settings
) -> Iterator[tuple[Shard, Done]]:
    """Yields each shard as it finishes. What a lost worker was doing is done again by another."""
    stage.move_to(torch.device("cpu"))
    with ExitStack() as stack:
        client = _connect(settings, stack)
        from distributed import as_completed

        plugin = _stage_plugin(_packed(stage), settings.device)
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
                future = client.submit(_run, plugin.name, _packed((shard, block)), pure=False)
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
    packed = _packed((entry, replace(setup, device=torch.device("cpu")), network))
    with ExitStack() as stack:
        client = _connect(settings, stack)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")  # it holds the training data
        try:
            return dict(client.submit(_train, packed, settings.device, pure=False).result())
        except Exception as error:
            raise BenchError(
                f"A worker could not train {entry.name} ({describe(error)}). It needs the same "
                "packages, and image files under the same path. Or run `bench train` here first."
            ) from error


def _connect(settings: Settings, stack: ExitStack) -> Any:
    if find_spec("distributed") is None:
        raise BenchError("--workers and --scheduler need Dask: pip install distributed")
    import dask
    from distributed import Client, LocalCluster

    if settings.scheduler:
        try:
            return stack.enter_context(Client(settings.scheduler, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise BenchError(
                f"No Dask scheduler answers at {settings.scheduler} ({describe(error)}). "
                "Start it, or check the address."
            ) from error
    assert settings.workers is not None
    threads = str(max(1, torch.get_num_threads() // settings.workers))
    stack.callback(_restore_environment, dict(os.environ))
    # Not in Dask's configuration, which gives way to a variable that the user has exported.
    os.environ.update(OMP_NUM_THREADS=threads, MKL_NUM_THREADS=threads)
    # Dask's own setting returns memory to the system so eagerly that torch slows down.
    trimming = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": str(2**30)}
    stack.enter_context(dask.config.set(trimming))
    cluster = LocalCluster(
        n_workers=settings.workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
    return stack.enter_context(Client(stack.enter_context(cluster)))


def _restore_environment(before: dict[str, str]) -> None:
    """Dask sets its workers' variables in this process, and leaves them there."""
    os.environ.clear()
    os.environ.update(before)


def _packed(value: Any) -> bytes:
    """Bytes that hold the code of users' files too, since a worker does not have those."""
    import cloudpickle

    for name, module in list(sys.modules.items()):
        if name.startswith(MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    copyreg.pickle(torch.jit.RecursiveScriptModule, _saved_script)
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise BenchError(
            f"The models or plugins cannot be sent to a worker ({describe(error)}). "
            "Run without --workers and --scheduler."
        ) from error


def _saved_script(module: Any) -> tuple[Any, tuple[io.BytesIO]]:
    """TorchScript refuses to be pickled, and has a format of its own."""
    return _frozen_script, (io.BytesIO(module.save_to_buffer()),)


def _frozen_script(saved: io.BytesIO) -> Any:
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated the format
        module = torch.jit.load(saved)
    for weights in module.parameters():
        weights.requires_grad_(False)
    return module


def _stage_plugin(packed: bytes, device: str | None) -> Any:
    """A Dask plugin, so that a worker that joins or restarts later gets the stage too."""
    from uuid import uuid4

    from distributed import WorkerPlugin

    class StagePlugin(WorkerPlugin):
        name = f"bench-{uuid4().hex}"

        def setup(self, worker: Any) -> None:
            import cloudpickle

            self.stage = cloudpickle.loads(packed)
            self.stage.move_to(_worker_device(device, worker.name))

    return StagePlugin()


def _worker_device(asked: str | None, worker_name: Any) -> torch.device:
    """Numbered workers take the visible GPUs in turn."""
    device = device_named(asked)
    if device.type == "cuda" and device.index is None:
        number = str(worker_name).rpartition("-")[2]
        return torch.device(
            "cuda", int(number) % torch.cuda.device_count() if number.isdigit() else 0
        )
    return device


def _run(plugin_name: str, packed: bytes) -> Done:
    import cloudpickle
    from distributed import get_worker

    plugin: Any = get_worker().plugins[plugin_name]
    with _ONE_AT_A_TIME:
        return plugin.stage.run(*cloudpickle.loads(packed))


def _train(packed: bytes, device: str | None) -> dict[str, Tensor]:
    import cloudpickle
    from distributed import get_worker

    entry, setup, network = cloudpickle.loads(packed)
    setup = replace(setup, device=_worker_device(device, get_worker().name))
    with _ONE_AT_A_TIME:
        return trained_tensors(entry, setup, network)
