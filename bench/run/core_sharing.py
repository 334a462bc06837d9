"""Decides how many forks a run's shards are worth, and how many fit in memory."""

from collections.abc import Sequence

import torch

from ..runtime.cgroups import free_bytes
from ..runtime.cores import is_light, tensors_of, usable_cores
from .executors.fork_pool import can_fork
from .shard import Shard
from .shard_runner import ShardRunner

_STEPS_WORTH_A_FORK = 40_000
"""Samples times the budget's steps, over all shards: a few seconds on a light model."""
_HEAVY_STEP = 10
_FORK_BYTES, _ACTIVATION_BYTES = 2**28, 2**31
_COPIES_OF_A_BLOCK, _COPIES_OF_THE_WEIGHTS = 60, 4


def all_light(runner: ShardRunner) -> bool:
    shape = runner.probe_inputs.shape[1:]
    return all(is_light(system.view.module, shape) for system in runner.systems.values())


def processes_for(runner: ShardRunner, shards: Sequence[Shard], light: bool) -> int:
    """1 for a short run, a GPU, or a model whose copies could get in each other's way.

    A model that leaves torch may hold a connection, and a random one a generator of its own.
    """
    systems = runner.systems.values()
    sizes = [shard.stop - shard.start for shard in shards if shard.attack and shard.eps]
    steps = sum(sizes) * runner.budget.steps * (1 if light else _HEAVY_STEP)
    if steps < _STEPS_WORTH_A_FORK or runner.device.type != "cpu" or not can_fork():
        return 1
    if any(one.meter for one in systems):  # it is never copied, and one process counts for it
        return 1
    if any(one.hides_gradients or not (one.differentiable and one.repeatable) for one in systems):
        return 1
    weights = 4 * max(sum(map(torch.numel, tensors_of(one.view.module))) for one in systems)
    each = _FORK_BYTES + (0 if light else _ACTIVATION_BYTES) + _COPIES_OF_THE_WEIGHTS * weights
    each += _COPIES_OF_A_BLOCK * max(sizes) * runner.probe_inputs[0].nbytes
    return max(1, min(usable_cores(), len(sizes), free_bytes() // each))
