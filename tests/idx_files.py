"""Small IDX files in which an image's every pixel is 20 × (its class + 1)."""

import gzip
import struct

import numpy as np


def write_idx(folder, count=120):
    folder.mkdir(exist_ok=True)
    classes = (np.arange(count) % 10).astype(np.uint8)
    images = np.broadcast_to(20 * (classes[:, None, None] + 1), (count, 28, 28))
    for split in ("train", "t10k"):
        for name, array in {"images-idx3": images, "labels-idx1": classes}.items():
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            content = gzip.compress(header + array.tobytes())
            (folder / f"{split}-{name}-ubyte.gz").write_bytes(content)
    return folder
