"""Reads the IDX files in which MNIST and Fashion-MNIST are published."""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import bench


def idx_names(split: str) -> tuple[str, str]:
    """The images' and the labels' file of the split `train` or `t10k`."""
    return f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"


def read_idx(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    """Images [N, 28, 28] of bytes, and their classes [N]."""
    images, classes = (_array(folder / name) for name in idx_names(split))
    fits = images.shape == (len(classes), 28, 28) and classes.ndim == 1
    if not fits or classes.unique().tolist() != list(range(10)):
        raise bench.BenchError(
            f"The {split} files in {folder} are not 28×28 images of ten classes, with a label "
            "for each. Download them again."
        )
    return images, classes.long()


def _array(packed: Path) -> Tensor:
    path = packed if packed.exists() else packed.with_suffix("")
    if not path.is_file():
        raise bench.BenchError(f"There is no {packed}. Give --data the folder of the IDX files.")
    try:
        content = gzip.decompress(path.read_bytes()) if path == packed else path.read_bytes()
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        return torch.tensor(np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))).view(shape)
    except (OSError, EOFError, IndexError, RuntimeError, struct.error, zlib.error) as error:
        raise bench.BenchError(f"{path} is not a whole IDX file. Download it again.") from error
