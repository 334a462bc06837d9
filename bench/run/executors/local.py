"""How a run on this machine shares its shards out among the cores."""

from collections.abc import Sequence

import torch

from ...runtime.cgroups import free_bytes
from ...runtime.cores import is_light, tensors_of, usable_cores
from ...runtime.fork_pool import can_fork
from ..shard import Shard
from ..shard_runner import ShardRunner

_STEPS_WORTH_A_FORK = 40_000
"""Samples times the budget's steps, over all shards: a few seconds on a light model."""
_HEAVY_STEP = 10
_HELPER_BYTES, _ACTIVATION_BYTES = 2**28, 2**31
_COPIES_OF_A_BLOCK, _COPIES_OF_THE_WEIGHTS = 60, 4


def all_light(stage: ShardRunner) -> bool:
    shape = stage.probe_inputs.shape[1:]
    return all(is_light(system.searched, shape) for system in stage.systems.values())


def processes_for(
    stage: ShardRunner, shards: Sequence[Shard], device: torch.device, light: bool
) -> int:
    """A model that leaves torch may hold a connection, and a random one a generator of its own.

    Copies of those would get in each other's way, so they stay in one process.
    """
    systems = stage.systems.values()
    sizes = [shard.stop - shard.start for shard in shards if shard.attack and shard.eps]
    steps = sum(sizes) * stage.budget.steps * (1 if light else _HEAVY_STEP)
    if steps < _STEPS_WORTH_A_FORK or device.type != "cpu" or not can_fork():
        return 1
    if any(one.hides_gradients or not (one.differentiable and one.repeatable) for one in systems):
        return 1
    weights = 4 * max(sum(map(torch.numel, tensors_of(one.searched))) for one in systems)
    each = _HELPER_BYTES + _ACTIVATION_BYTES * (not light) + _COPIES_OF_THE_WEIGHTS * weights
    each += _COPIES_OF_A_BLOCK * max(sizes) * stage.probe_inputs[0].nbytes
    return max(1, min(usable_cores(), len(sizes), free_bytes() // each))
