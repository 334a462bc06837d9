"""Where a run's exported systems go: `systems/MODEL-DEFENSE.onnx` or `.pt2`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..cache.atomic_files import file_name
from ..cache.data_hash import digest
from ..evidence.manifest import RowInfo
from . import ownership

_LONGEST_STEM = 200
"""In bytes. Most file systems allow a name of 255."""


def system_stems(rows: Sequence[RowInfo]) -> list[str]:
    """A file name for each row. They differ even where the file system ignores case."""
    stems = [file_name(f"{row.model}-{row.defense}").lstrip(".-") for row in rows]
    stems = [stem.encode()[:_LONGEST_STEM].decode(errors="ignore") for stem in stems]
    uses = Counter(stem.casefold() for stem in stems)
    return [
        stem if uses[stem.casefold()] == 1 else f"{stem}-{digest(row.model, row.defense)[:8]}"
        for stem, row in zip(stems, rows, strict=True)
    ]


def exported_systems(folder: Path, rows: Sequence[RowInfo]) -> list[Path]:
    """The files that bench exported here, except any that is now the model of one of `rows`."""
    names = {name for row in rows if row.origin for name in row.origin.files}
    models = {Path(name).expanduser().resolve() for name in names}
    files = ownership.marked(folder, *ownership.SYSTEMS)
    return sorted(path for path in files if path.resolve() not in models)
