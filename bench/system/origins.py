"""Where a model came from: its files with their hashes, or the class of a Python object."""

import hashlib
import os
from pathlib import Path
from typing import Any

from ..evidence.manifest import Origin
from ..model.checkpoint_files import file_and_key


def origin_of(source: Any, weights: Path | None, registered: bool) -> Origin:
    """`source` is the text after `--model`, or a Python object."""
    if not isinstance(source, str):
        return Origin(python_class=type(source).__qualname__)
    code = source.rpartition(":")[0]
    paths = [] if registered else [Path(code if code.endswith(".py") else source)]
    paths += [file_and_key(weights)[0]] if weights else []
    # A name such as hf:… is no file, and Path.is_file would raise on a long one.
    files = [path for path in paths if os.path.isfile(os.path.expanduser(path))]  # noqa: PTH111, PTH113
    return Origin(
        source=source,
        checkpoint=str(weights or ""),
        files={str(path): _sha256(path) for path in files},
    )


def _sha256(path: Path) -> str:
    with path.expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
