"""The outputs of frozen layers, computed once and read from disk a batch at a time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..cache.code_hash import layers_digest
from ..cache.data_hash import digest, weights_digest
from ..cache.store import cached_file
from ..data.split import Split
from ..runtime.progress import with_progress

_VALUES_PER_BATCH = 2**17


@dataclass(frozen=True)
class _Features:
    array: np.ndarray
    key: str

    def __len__(self) -> int:
        return len(self.array)

    def read(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.array[rows.numpy()]).float()

    def digest(self) -> str:
        return self.key


def frozen_features(frozen: nn.Module, split: Split, device: torch.device) -> Split:
    """`split` with the outputs of `frozen` for inputs. Stored in float16, for training only."""
    layers = [repr(frozen), layers_digest(frozen), weights_digest(frozen)]
    with torch.no_grad():
        example = frozen.eval()(split[:1].inputs().to(device))
    # The outputs show a change that no hash does, such as a global variable's.
    shown = [f"{float(part.abs().sum()):.4g}" for part in example.cpu().double().flatten().chunk(8)]
    key = digest(layers, shown, split.source.digest(), split.index)

    @torch.no_grad()
    def write(path: Path) -> None:
        shape = example.shape[1:]
        array = np.lib.format.open_memmap(path, "w+", np.float16, (len(split), *shape))
        size = min(max(_VALUES_PER_BATCH // shape.numel(), 32), 256)
        starts = range(0, len(split), size)
        for start in with_progress(starts, "Frozen features"):
            features = frozen(split[start : start + size].inputs().to(device))
            array[start : start + size] = features.half().cpu().numpy()
        array.flush()

    array = np.load(cached_file(f"features/{key}.npy", write, uses=[frozen]), mmap_mode="r")
    return Split(_Features(array, key), split.y)
