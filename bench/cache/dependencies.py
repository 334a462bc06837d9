"""Tracks what a computation depends on besides its code: Python values, and files that it reads.

Both are found by watching it. Whatever it changes itself, such as a counter or a log, is no source.
"""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from torch import nn

from .atomic_files import cache_folder
from .code_hash import is_installed
from .value_hash import value_digests

Sources = dict[str, str]
"""A hash of each value and file, by its name."""

_FILE = "file "
_SYSTEM_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))
_LARGEST_HASHED_FILE = 2**26
"""A larger file is identified by its size and time, since every shard may read it."""


@dataclass
class _Opened:
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)


@dataclass
class History:
    """What earlier watched blocks read and changed, since a later one may reuse their results."""

    opened: _Opened = field(default_factory=_Opened)
    varying: set[str] = field(default_factory=set)
    """The values that an earlier block changed, such as a lookup filled on first use."""


_opened: ContextVar[_Opened | None] = ContextVar("opened", default=None)


@contextmanager
def watching(
    *uses: Any, without: nn.Module | None = None, history: History | None = None
) -> Iterator[Sources]:
    """Yields a dict that, after the block, holds the hash of each value and file that it used.

    `uses` are the functions, classes and networks that do the work. What an enclosing block has
    read so far counts too, since it may have been passed on.
    """
    _listen()
    sources: Sources = {}
    history = history or History(_opened.get() or _Opened())
    before, opened, varying = value_digests(uses, without), history.opened, history.varying
    token = _opened.set(opened)
    try:
        yield sources
    finally:
        _opened.reset(token)
    after = value_digests(uses, without)
    varying |= {name for name in before | after if before.get(name) != after.get(name)}
    sources |= {name: value for name, value in before.items() if name not in varying}
    written = {Path(path).resolve() for path in opened.written}
    files = [path for path in sorted(opened.read) if Path(path).resolve() not in written]
    sources |= {_FILE + path: _file_digest(path) for path in files}


def files_in(sources: Iterable[str]) -> list[str]:
    return [name.removeprefix(_FILE) for name in sources if name.startswith(_FILE)]


def count_as_read(files: Iterable[str]) -> None:
    """Adds files to the watched block's dependencies, for work done earlier or elsewhere."""
    if opened := _opened.get():
        opened.read.update(files)


def present_state(names: Iterable[str], values: Mapping[str, str]) -> Sources:
    """The current hashes of the named dependencies. `values` has those of the Python values."""
    return {
        name: _file_digest(name.removeprefix(_FILE)) if name.startswith(_FILE) else values[name]
        for name in names
        if name.startswith(_FILE) or name in values
    }


def changed_source(stored: Mapping[str, str], values: Mapping[str, str]) -> str:
    """The name of the first dependency that has changed, or "".

    A value that only one side has varies on the other, or else its owner's list of fields differs.
    """
    now = present_state(stored, values)
    return next((name for name, value in now.items() if stored[name] != value), "")


def _file_digest(name: str) -> str:
    path = Path(name)
    try:
        if not path.is_file():
            return "absent"
        if (status := path.stat()).st_size > _LARGEST_HASHED_FILE:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:20]
    except PermissionError:
        return "unreadable"


@cache
def _listen() -> None:
    """Python's audit hooks cannot be removed, so there is one, which is idle outside a block."""
    sys.addaudithook(_note_open)


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (opened := _opened.get()) is None or isinstance(arguments[0], int):
        return
    # A relative path stays so, since it names another file when the run starts elsewhere.
    path, flags = os.fsdecode(arguments[0]), arguments[2]
    if flags & (os.O_WRONLY | os.O_RDWR):
        opened.written.add(path)
    elif _is_a_source(Path(path).absolute(), sys._getframe(1)):
        opened.read.add(path)


def _is_a_source(path: Path, frame: FrameType | None) -> bool:
    """Whether to track this file. Code, the data set and the cache have hashes of their own."""
    if path.suffix in (".py", ".pyc") or is_installed(path):
        return False
    if any(path.is_relative_to(folder) for folder in (cache_folder().absolute(), *_SYSTEM_FOLDERS)):
        return False
    while frame is not None and not _module_of(frame).startswith("bench."):
        frame = frame.f_back
    return frame is None or not _module_of(frame).startswith(("bench.data.", __name__))


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
