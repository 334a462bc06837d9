"""File names, and writes that a kill or a full disk cannot leave half done."""

import os
import re
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path

PARTIAL_SUFFIX = ".partial"


def cache_folder() -> Path:
    return Path(os.environ.get("BENCH_CACHE") or user_cache_path("kb-bench"))


def file_name(*parts: str | float) -> str:
    texts = (f"{part:.8g}" if isinstance(part, float) else str(part) for part in parts)
    return "_".join(re.sub(r"[^\w+.-]", "-", text) for text in texts)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Afterwards `path` holds all of `content`, or what it held before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
