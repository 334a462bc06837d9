"""Models, plugins and samples as bytes, for a worker in another process or on another machine."""

import copyreg
import io
import sys
import warnings
from typing import Any

import cloudpickle
import torch

from ...errors import BenchError, describe
from ...plugin.user_files import MODULE_PREFIX
from ...system.placement import cpu_only
from ..devices import worker_device
from ..shard_runner import ShardRunner


def packed_stage(stage: ShardRunner, device: str | None) -> bytes:
    """`device` is the user's choice, if any. A worker may have a GPU that this machine lacks."""
    stage.move_to(torch.device("cpu"))
    judged = {system.name: system.judged for system in stage.systems.values()}
    return packed((stage, device, cpu_only(judged)))


def unpacked_stage(content: bytes, worker: int) -> ShardRunner:
    """On the device of the worker with that number."""
    stage: ShardRunner
    stage, asked, reason = unpacked(content)
    stage.move_to(worker_device(asked, worker, reason))
    return stage


def unpacked(content: bytes) -> Any:
    return cloudpickle.loads(content)


def packed(value: Any) -> bytes:
    """Bytes that hold the code of users' files too, since a worker does not have those."""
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
