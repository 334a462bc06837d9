"""The device that a run uses, and its description for the manifest."""

import os
import platform
from typing import Any

import torch

from ..errors import BenchError, describe
from ..views.bfloat16 import has_bfloat16


def device_named(name: str | None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    try:
        device = torch.device((name or ("cuda" if torch.cuda.is_available() else "cpu")).lower())
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise BenchError(
            f"--device {name} cannot be used here ({describe(error)}). Try --device cpu."
        ) from error
    return device


def device_for(asked: str | None, cpu_only: str) -> torch.device:
    """As `device_named`, unless `cpu_only` says why a model cannot leave the CPU."""
    if not cpu_only:
        return device_named(asked)
    if asked and asked.lower().partition(":")[0] != "cpu":
        raise BenchError(f"{cpu_only}. Leave out --device {asked}, or give --device cpu.")
    return device_named(asked or "cpu")


def worker_device(asked: str | None, number: int, cpu_only: str = "") -> torch.device:
    """Numbered workers take the visible GPUs in turn."""
    device = device_for(asked, cpu_only)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", number % torch.cuda.device_count())
    return device


def hardware(device: torch.device) -> dict[str, Any]:
    on_cuda = device.type == "cuda"
    cpu = f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
    return {
        "device": torch.cuda.get_device_name(device) if on_cuda else cpu,
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "bfloat16": has_bfloat16(device),
        "system": platform.system(),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }
