"""The speed of a network on this device, for the estimates that experiments print."""

import time

import torch
from torch import Tensor, nn

PASSES_IN_A_GRADIENT = 3


def forward_seconds(network: nn.Module, x: Tensor) -> float:
    """For one sample of the batch `x`, which is on the network's device."""
    times = []
    with torch.no_grad():
        for _ in range(3):
            start = time.perf_counter()
            network(x).cpu()
            times.append(time.perf_counter() - start)
    return min(times) / len(x)
