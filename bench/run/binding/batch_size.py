"""The batch size of a system whose answer to an input depends on the rest of the batch."""

from dataclasses import replace

from ...errors import BenchError
from ...system.system import System


def settle_batch_size(system: System, batch_size: int | None) -> None:
    """Such a system has another figure at each batch size, so that is part of its signature."""
    info = system.info
    if "batch-dependent" not in info.findings or info.signature is None:
        return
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
