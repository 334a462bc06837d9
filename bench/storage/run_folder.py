"""A run on disk: its manifest, one file of records for each shard, and its tables."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import count
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from pydantic import ValidationError

from ..cache.files import PARTIAL_SUFFIX, file_name, write_atomically
from ..errors import BenchError, describe
from ..evidence.manifest import RUN_FORMAT, Manifest
from ..evidence.records import RECORD

_DERIVED_FILES = (
    *("summary.csv", "table.md", "table.tex", "table.csv"),
    *("report.html", "check.xml", "check.md"),
)
_FOLDERS = ("records", "adversarial", "figures")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self._manifest = self.path / "manifest.json"

    def manifest(self) -> Manifest:
        if not self._manifest.is_file():
            raise BenchError(f"{self.path} holds no run. Give the folder that `bench run` wrote.")
        try:
            stored = json.loads(self._manifest.read_bytes())
            if stored["format"] > RUN_FORMAT:
                raise BenchError(f"{self.path} was written by a newer bench. Upgrade to open it.")
            return Manifest(**stored)
        except (ValueError, KeyError, TypeError, ValidationError) as error:
            raise BenchError(
                f"{self._manifest} is not a run's manifest, or is damaged. Use another folder."
            ) from error

    def conflict(self, manifest: Manifest) -> str:
        """Why a run with this manifest may not write here. Empty if it may."""
        if not self._manifest.exists():
            present = [name for name in (*_DERIVED_FILES, *_FOLDERS) if (self.path / name).exists()]
            return f"it has no manifest, but a '{present[0]}' of its own" if present else ""
        stored = self.manifest()
        for name, value in manifest.protocol.items():
            if stored.protocol.get(name) != value:
                return f"it differs in {name} ({stored.protocol.get(name)} there, {value} now)"
        for name, value in manifest.fingerprints.items():
            if stored.fingerprints.get(name, value) != value:
                return f"its {name} had other weights, code or parameters"
        for name, now in manifest.behaviours.items():
            # A smaller batch probes fewer samples.
            pairs = zip(stored.behaviours.get(name, now), now, strict=False)
            if not all(len(a) == len(b) and np.allclose(a, b, 1e-3, 1e-3) for a, b in pairs):
                return f"its {name} gave other outputs"
        return ""

    @contextmanager
    def claimed(self, manifest: Manifest, overwrite: bool) -> Iterator[None]:
        """Holds the folder for one run, which continues whatever of its work is here."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise BenchError(
                f"Another run is writing to {self.path}. Wait for it, or give another --out."
            ) from None
        try:
            self._begin(manifest, overwrite)
            yield
        finally:
            lock.release()

    def _begin(self, manifest: Manifest, overwrite: bool) -> None:
        ours = self._manifest.exists()
        if ours and overwrite:
            self.manifest()  # raises unless the folder really is a run
            for name in _FOLDERS:
                if (self.path / name).exists():
                    shutil.rmtree(self.path / name)
        elif conflict := self.conflict(manifest):
            fix = ", or --overwrite to discard that run" if ours else ""
            raise BenchError(f"{self.path} is not this run's: {conflict}. Give another --out{fix}.")
        elif ours:
            stored = self.manifest()
            known = {
                "fingerprints": stored.fingerprints | manifest.fingerprints,
                "behaviours": stored.behaviours | manifest.behaviours,
            }
            manifest = manifest.model_copy(update=known)
        # An unfinished run must not leave the last one's tables to be taken for its own.
        stale = [self.path / name for name in _DERIVED_FILES]
        for folder in (".", *_FOLDERS):
            stale += (self.path / folder).glob(f".*{PARTIAL_SUFFIX}")
        for path in stale:
            path.unlink(missing_ok=True)
        write_atomically(self._manifest, manifest.model_dump_json(indent=1))

    def is_done(self, shard: str, with_examples: bool) -> bool:
        """Whether the shard finished without an error. A damaged file is computed again."""
        try:
            stored = pq.read_table(self._records(shard), columns=["error"])
        except (OSError, pa.ArrowInvalid):
            return False
        names = json.loads((stored.schema.metadata or {}).get(b"examples", b"null"))
        if with_examples and not (names is not None and all(map(Path.exists, self._npz(names)))):
            return False
        return bool(stored["error"].null_count == len(stored))

    def save(
        self, shard: str, records: pa.Table, examples: dict[str, dict[str, np.ndarray]] | None
    ) -> None:
        if examples is not None:
            for path, arrays in zip(self._npz(list(examples)), examples.values(), strict=True):
                archive = BytesIO()
                np.savez(archive, x=arrays["x"], index=arrays["index"])
                write_atomically(path, archive.getvalue())
            records = records.replace_schema_metadata({"examples": json.dumps(list(examples))})
        content = BytesIO()
        pq.write_table(records, content)
        write_atomically(self._records(shard), content.getvalue())

    def records(self, manifest: Manifest) -> pd.DataFrame:
        """The records of the manifest's shards that have finished."""
        tables = [RECORD.empty_table()]
        for path in filter(Path.exists, map(self._records, manifest.shards)):
            try:
                tables.append(pq.read_table(path, schema=RECORD))
            except pa.ArrowInvalid as error:
                raise BenchError(
                    f"{path} is damaged ({describe(error)}). Run the same command again."
                ) from error
        return pa.concat_tables(tables).to_pandas()

    def examples(
        self, row: str, threat: str, attack: str, eps: float, indices: list[int]
    ) -> dict[int, np.ndarray]:
        """The inputs that one cell's attack returned for these samples, if they were kept."""
        pattern = re.compile(rf"{re.escape(file_name(row, threat, attack, eps))}_\d+")
        found: dict[int, np.ndarray] = {}
        for path in (self.path / "adversarial").glob("*.npz"):
            if pattern.fullmatch(path.stem):
                try:
                    with np.load(path) as kept:
                        if (wanted := np.isin(kept["index"], indices)).any():
                            names = kept["index"][wanted].tolist()
                            found |= dict(zip(names, kept["x"][wanted], strict=True))
                except (ValueError, KeyError, EOFError, BadZipFile) as error:
                    raise BenchError(f"{path} is damaged. Delete it, and run again.") from error
        return found

    def _records(self, shard: str) -> Path:
        return self.path / "records" / f"{shard}.parquet"

    def _npz(self, names: list[str]) -> list[Path]:
        return [self.path / "adversarial" / f"{name}.npz" for name in names]


def default_folder(task: str, manifest: Manifest) -> RunFolder:
    """The first of runs/TASK, runs/TASK-2, … that is new or holds this run."""
    paths = (Path("runs") / (task if number == 1 else f"{task}-{number}") for number in count(1))
    return next(folder for folder in map(RunFolder, paths) if not folder.conflict(manifest))
