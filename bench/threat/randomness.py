"""Random draws that belong to a sample, whichever batch or worker it lands in."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


class Randomness:
    """One stream for each sample. Every draw is [samples, *shape]."""

    def __init__(self, streams: Sequence[np.random.Generator], device: torch.device) -> None:
        self._streams = streams
        self._device = device

    def uniform(self, *shape: int) -> Tensor:
        """Draws in [0, 1)."""
        return self._draw("random", shape)

    def normal(self, *shape: int) -> Tensor:
        return self._draw("standard_normal", shape)

    def subset(self, rows: Tensor) -> "Randomness":
        return Randomness([self._streams[row] for row in rows.tolist()], self._device)

    def _draw(self, distribution: str, shape: tuple[int, ...]) -> Tensor:
        draws = np.empty((len(self._streams), *shape), np.float32)
        for row, stream in enumerate(self._streams):
            draws[row] = getattr(stream, distribution)(shape, dtype=np.float32)
        return torch.from_numpy(draws).to(self._device)


def keyed_randomness(seed: int, attack: str, index: Tensor, device: torch.device) -> Randomness:
    key = zlib.crc32(attack.encode())
    return Randomness([np.random.default_rng([seed, key, row]) for row in index.tolist()], device)
