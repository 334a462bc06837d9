"""The arrays of an `.npz` file. Large ones are mapped from disk, so they need not fit in memory."""

import math
import shutil
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ..cache.data_hash import digest
from ..cache.store import cached_file
from ..errors import BenchError, describe, suggest
from .unsupported import refuse_by_names

KEYS = ("x", "y", "x_val", "y_val", "x_train", "y_train", "labels", "main", "exclusive")
_BYTES_IN_MEMORY = 2**27


def read_npz(path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """The arrays under `KEYS`, in any letter case, and the names of those that were left out."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            used = _names_by_key(path, list(members))
            arrays = {key: _load(path, archive, members[name]) for key, name in used.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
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
            refuse_by_names(names, f"{path} has no array '{key}', but")
            raise BenchError(
                f"{path} has no array '{key}'. {suggest(key, names)} "
                "Save it with numpy.savez(FILE, x=..., y=...)."
            )
    return used


def _check_header(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Checks the size that the header claims, since numpy allocates it before reading a value."""
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    claimed = math.prod(shape) * max(1, dtype.itemsize)
    if not dtype.hasobject and not 0 <= claimed <= member.file_size:
        raise BenchError(
            f"{member.filename} in {path} claims the shape {shape}, but holds only "
            f"{member.file_size:,} bytes. The file is damaged: save or copy it again."
        )


def _load(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    def unpack(to: Path) -> None:
        with archive.open(member) as packed, to.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)

    try:
        _check_header(path, archive, member)
        if member.file_size <= _BYTES_IN_MEMORY:
            with archive.open(member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        # A shuffled batch needs random access, which a compressed member does not give.
        key = digest(str(path.resolve()), member.filename, member.CRC, member.file_size)
        return np.load(cached_file(f"unpacked/{key}.npy", unpack), mmap_mode="r")
    except (ValueError, SyntaxError, TokenError) as error:
        raise BenchError(
            f"{member.filename} in {path} cannot be read ({error}). Pickled objects are never "
            "loaded: save plain numbers, or names as array.astype(str)."
        ) from error
