"""The arrays of an `.npz` file. Large ones are mapped from disk, so they need not fit in memory."""

import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np

from ..cache.digests import digest
from ..cache.store import cached_file
from ..errors import BenchError, describe, suggest

KEYS = ("x", "y", "x_val", "y_val", "x_train", "y_train", "labels", "main", "exclusive")
_BYTES_IN_MEMORY = 2**27


def read_npz(path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """The arrays under `KEYS`, in any letter case, and the names of those that were left out."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            used = _names_by_key(path, list(members))
            arrays = {key: _load(path, archive, members[name]) for key, name in used.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise BenchError(
            f"{path} is not a whole .npz file ({describe(error)}). "
            "Save it with numpy.savez(FILE, x=..., y=...)."
        ) from error
    return arrays, [name for name in members if name not in used.values()]


def _names_by_key(path: Path, names: list[str]) -> dict[str, str]:
    used: dict[str, str] = {}
    for name in names:
        key = {"x_test": "x", "y_test": "y"}.get(name.lower(), name.lower())
        if key in used:
            raise BenchError(f"{path} holds both {used[key]} and {name}. Keep one of them.")
        if key in KEYS:
            used[key] = name
    for key in ("x", "y"):
        if key not in used:
            raise BenchError(
                f"{path} has no array '{key}'. {suggest(key, names)} "
                "Save it with numpy.savez(FILE, x=..., y=...)."
            )
    return used


def _load(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    def unpack(to: Path) -> None:
        with archive.open(member) as packed, to.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)

    try:
        if member.file_size <= _BYTES_IN_MEMORY:
            with archive.open(member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        # A shuffled batch needs random access, which a compressed member does not give.
        key = digest(str(path.resolve()), member.filename, member.CRC, member.file_size)
        return np.load(cached_file(f"unpacked/{key}.npy", unpack), mmap_mode="r")
    except ValueError as error:
        raise BenchError(
            f"{member.filename} in {path} cannot be read ({error}). Pickled objects are never "
            "loaded: save plain numbers, or names as array.astype(str)."
        ) from error
