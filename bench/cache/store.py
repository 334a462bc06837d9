"""What is slow to compute and the same every time: trained weights, features, proofs."""

import os
import zlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from ..errors import BenchError
from .files import write_atomically

TENSOR_FORMAT = 1
_BYTES_AT_A_TIME = 2**16


def cache_folder() -> Path:
    return Path(os.environ.get("BENCH_CACHE") or user_cache_path("kb-bench"))


def cached_file(name: str, write: Callable[[Path], None]) -> Path:
    """The cache's file `name`. If it is missing or damaged, `write` makes it at a given path.

    One process writes while the others wait, and the file appears only when it is whole.
    """
    path = cache_folder() / name
    if not _is_whole(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not _is_whole(path):
                partial = path.with_name(f"partial-{path.name}")
                try:
                    write(partial)
                    write_atomically(_checksum_file(path), _checksum(partial))
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
    return path


def _is_whole(path: Path) -> bool:
    """Neither safetensors nor `.npy` has a checksum. The first release kept none beside them."""
    kept = _checksum_file(path)
    return path.exists() and (not kept.exists() or kept.read_bytes() == _checksum(path))


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.crc32")


def _checksum(path: Path) -> bytes:
    value = 0
    with path.open("rb") as file:
        while piece := file.read(_BYTES_AT_A_TIME):
            value = zlib.crc32(piece, value)
    return b"%08x" % value


def cached_tensors(name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """What `compute` returns, on the CPU. It runs only if the cache has nothing under `name`."""
    return load_tensors(cached_file(f"{name}.safetensors", lambda to: save_tensors(to, compute())))


def has_tensors(name: str) -> bool:
    return _is_whole(cache_folder() / f"{name}.safetensors")


def save_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    dense = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, save(dense, metadata={"bench_format": str(TENSOR_FORMAT)}))


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            version = int((file.metadata() or {}).get("bench_format", TENSOR_FORMAT))
        if version > TENSOR_FORMAT:
            raise BenchError(f"{path} was written by a newer bench (format {version}). Upgrade.")
        return load_file(path)
    except SafetensorError as error:
        raise BenchError(f"{path} is damaged ({error}). Delete it or save it again.") from error
