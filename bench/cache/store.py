"""The on-disk cache of slow, repeatable results: trained weights, features and proofs."""

import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from ..errors import BenchError
from .atomic_files import cache_folder, write_atomically
from .data_hash import digest
from .dependencies import Sources, count_as_read, files_in, present_state, watching
from .value_hash import value_digests

TENSOR_FORMAT = 1
_BYTES_AT_A_TIME = 2**16


def cached_file(name: str, write: Callable[[Path], None], uses: Sequence[Any] = ()) -> Path:
    """The cache's file `name`. If it is missing or damaged, `write` makes it at a given path.

    A file serves only while its sources stay as they were: the files that `write` read, and the
    values that the functions and networks in `uses` reach.

    One process writes while the others wait, and the file appears only when it is whole.
    """
    base = cache_folder() / name
    if path := _whole_entry(base, uses):
        return path
    base.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{base}.lock"):
        return _whole_entry(base, uses) or _new_entry(base, write, uses)


def _new_entry(base: Path, write: Callable[[Path], None], uses: Sequence[Any]) -> Path:
    partial = base.with_name(f"partial-{base.name}")
    try:
        with watching(*uses) as sources:
            write(partial)
        path = _entry(base, sources)
        write_atomically(_checksum_file(path), _checksum(partial))
        write_atomically(_sources_file(base), json.dumps(list(sources)))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def _whole_entry(base: Path, uses: Sequence[Any]) -> Path | None:
    """The cached file, if it is current and matches the checksum that is stored beside it."""
    try:
        names = json.loads(_sources_file(base).read_bytes())
        path = _entry(base, present_state(names, value_digests(uses)))
        if _checksum_file(path).read_bytes() != _checksum(path):
            return None
    except (FileNotFoundError, ValueError):
        return None
    count_as_read(files_in(names))
    return path


def _entry(base: Path, sources: Sources) -> Path:
    """The path for this state of the dependencies. Returning to an old state computes nothing."""
    return base.with_stem(f"{base.stem}-{digest(sources)}") if sources else base


def _sources_file(base: Path) -> Path:
    return base.with_name(f"{base.name}.sources")


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.crc32")


def _checksum(path: Path) -> bytes:
    value = 0
    with path.open("rb") as file:
        while piece := file.read(_BYTES_AT_A_TIME):
            value = zlib.crc32(piece, value)
    return b"%08x" % value


def cached_tensors(
    name: str, compute: Callable[[], dict[str, Tensor]], uses: Sequence[Any] = ()
) -> dict[str, Tensor]:
    """What `compute` returns, on the CPU. It runs only if `cached_file` finds nothing."""
    path = cached_file(f"{name}.safetensors", lambda to: save_tensors(to, compute()), uses)
    return load_tensors(path)


def has_tensors(name: str, uses: Sequence[Any] = ()) -> bool:
    return _whole_entry(cache_folder() / f"{name}.safetensors", uses) is not None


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
