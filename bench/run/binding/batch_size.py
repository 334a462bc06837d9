"""The batch size of a system whose answer to an input depends on the rest of the batch."""

from dataclasses import replace

from ...errors import BenchError
from ...system.system import System
from ...system.systems import Systems


def with_stated_batch(systems: Systems, batch_size: int | None) -> Systems:
    """Such a system has another figure at each batch size, so that is part of its signature."""
    return replace(systems, rows=[_with_batch(system, batch_size) for system in systems.rows])


def _with_batch(system: System, batch_size: int | None) -> System:
    info = system.info
    if "batch-dependent" not in info.findings or info.signature is None:
        return system
    cause = f"{info.title}: its answer to an input depends on the rest of the batch"
    if batch_size is None:
        raise BenchError(
            f"{cause}, as under batch norm without running statistics. Freeze those, or give the "
            "--batch-size that it is used with."
        )
    if system.batch_size != batch_size:
        raise BenchError(f"{cause}, and --batch-size {batch_size} does not fit in memory.")
    signature = replace(info.signature, batch_size=batch_size)
    system.info = info.model_copy(update={"signature": signature})
    return system
