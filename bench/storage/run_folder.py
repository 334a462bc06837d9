"""A run on disk: its manifest, one file of records for each shard, and its tables."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from filelock import FileLock, Timeout

from ..cache.atomic_files import file_name, write_atomically
from ..cache.dependencies import changed_source
from ..cache.value_hash import value_digests
from ..errors import BenchError
from ..evidence.manifest import RUN_FORMAT, Manifest, QueryCount
from ..evidence.records import RECORD
from ..search.answer_log import FILE_NAME as ANSWER_LOG
from ..search.answer_log import remove_answer_log
from . import ownership
from .conflicts import continued, difference
from .migrations import upgraded_manifest, upgraded_records
from .shard_files import (
    Damaged,
    Perturbations,
    read_examples,
    read_perturbations,
    read_records,
    sources_of,
    write_examples,
    write_perturbations,
    write_records,
)
from .system_files import exported_systems

_FIRST_FORMAT_WITH_SAMPLES = 2

Recheck = Callable[["RunFolder"], str]
"""Says why a folder's records are stale, though its manifest fits. Empty if they are not."""
Discard = Literal["nothing", "another run", "any run"]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self._manifest = self.path / "manifest.json"

    def manifest(self) -> Manifest:
        if not self._manifest.is_file():
            if self._holds_seeds:
                raise BenchError(
                    f"{self.path} holds the runs of several seeds. Give one of them, "
                    f"{self.path / 'seed-N'}, or open all with bench report or bench.Repeats.load."
                )
            raise BenchError(f"{self.path} holds no run. Give the folder that `bench run` wrote.")
        try:
            stored = json.loads(self._manifest.read_bytes())
            if stored["format"] > RUN_FORMAT:
                raise BenchError(f"{self.path} was written by a newer bench. Upgrade to open it.")
            return Manifest(**upgraded_manifest(stored))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise Damaged(
                f"{self._manifest} is not a run's manifest, or is damaged. "
                "Give another folder, or run again with --overwrite."
            ) from error

    @property
    def has_begun(self) -> bool:
        """Whether a run has written more here than the answers to its probes."""
        return self._manifest.exists() or self._holds_seeds

    @property
    def _holds_seeds(self) -> bool:
        return bool(ownership.marked(self.path, ownership.SEEDS))

    def _stored(self) -> Manifest | None:
        """The manifest, if there is one that opens."""
        try:
            return self.manifest() if self._manifest.exists() else None
        except Damaged:
            return None

    def _in_the_way(self, stored: Manifest | None, manifest: Manifest) -> str:
        """The name of a user's file or folder that a run would write to. Empty if there is none."""
        if stored is None and not ownership.is_remains_of_a_run(self._manifest):
            names = [self._manifest.name, *ownership.TABLES, *ownership.FOLDERS]
        elif stored is None or stored.format < _FIRST_FORMAT_WITH_SAMPLES:
            names = [] if ownership.marked(self.path, "samples.csv") else ["samples.csv"]
        else:
            names = []
        optional = ownership.optional_files(manifest)
        names += [name for name in optional if not ownership.marked(self.path, name)]
        return next((name for name in names if (self.path / name).exists()), "")

    def conflict(self, manifest: Manifest, recheck: Recheck) -> str:
        """Why a run with this manifest may not write here. Empty if it may."""
        if self._holds_seeds:
            return "it holds the runs of several seeds"
        stored = self._stored()
        if name := self._in_the_way(stored, manifest):
            return f"it has a '{name}' that bench did not write"
        if stored is None:
            broken = ownership.is_remains_of_a_run(self._manifest)
            return "its manifest is missing or damaged" if broken else ""
        return difference(stored, manifest) or recheck(self)

    @contextmanager
    def claimed(self, manifest: Manifest, recheck: Recheck, discard: Discard) -> Iterator[None]:
        """Holds the folder for one run, which continues whatever of its work is here."""
        if self._holds_seeds:
            inner = self.path / f"seed-{manifest.protocol['seed']}"
            raise BenchError(
                f"{self.path} holds the runs of several seeds, and one run needs a folder of its "
                f"own. Give another --out, such as {inner}."
            )
        with locked(self.path):
            self._begin(manifest, recheck, discard)
            yield

    def _begin(self, manifest: Manifest, recheck: Recheck, discard: Discard) -> None:
        stored = self._stored()
        if name := self._in_the_way(stored, manifest):
            raise BenchError(
                f"{self.path} has a '{name}' that bench did not write. "
                "Move it, or give another --out."
            )
        # An unfinished run must not leave the last one's tables to be taken for its own.
        stale = [self.path / name for name in ownership.TABLES]
        stale += ownership.marked(self.path, "report.html", "check.xml", "check.md")
        stale += ownership.marked(self.path, *ownership.OPTIONAL, "comparison.*")
        stale += ownership.partial_files(self.path)
        conflict = "" if discard == "any run" else self.conflict(manifest, recheck)
        if discard == "any run" or (conflict and discard == "another run"):
            stale += ownership.marked(self.path, "figures/*.png", "figures/*.pdf")
            stale += [*ownership.examples(self.path), *ownership.shards(self.path)]
            stale += ownership.perturbations(self.path)
            stale += exported_systems(self.path, manifest.rows)
            stale += map(self._records, manifest.shards)
        elif conflict:
            raise BenchError(
                f"{self.path} is not this run's: {conflict}. "
                "Give another --out, or --overwrite to discard that run."
            )
        elif stored:
            manifest = continued(stored, manifest)
        for path in stale:
            path.unlink(missing_ok=True)
        if discard != "nothing" and not manifest.protocol.get("queries"):
            remove_answer_log(self.path / ANSWER_LOG)
        write_atomically(self._manifest, manifest.model_dump_json(indent=1))

    def note_queries(self, queries: dict[str, QueryCount]) -> None:
        """Brings the manifest's counts up to date."""
        manifest = self.manifest().model_copy(update={"queries": queries})
        write_atomically(self._manifest, manifest.model_dump_json(indent=1))

    def is_done(
        self, shard: str, with_examples: bool, samples: Iterable[int], code: Iterable[Any]
    ) -> bool:
        """Whether the shard covers those samples, and ran to its end. A damaged file does not.

        Nor does one whose sources have changed: the files that it read, or what its `code` reaches.
        """
        try:
            stored, names = read_records(self._records(shard))
            if with_examples and names is None:
                return False
            for name in names if with_examples and names else []:
                read_examples(self._npz(name), "x")
                read_examples(self._npz(name), "index")
        except (OSError, Damaged):
            return False
        if changed_source(sources_of(stored), value_digests(code)):
            return False
        covered = {*samples} <= {*stored["index"].to_pylist()}
        whole = all(stored[name].null_count == len(stored) for name in ("error", "cut_short"))
        return covered and whole

    def save(
        self,
        shard: str,
        records: pa.Table,
        examples: dict[str, dict[str, np.ndarray]] | None,
        perturbations: Perturbations,
    ) -> None:
        # A kill must not leave an earlier attempt's records beside this one's perturbations.
        self._records(shard).unlink(missing_ok=True)
        self._perturbations(shard).unlink(missing_ok=True)
        if perturbations:
            write_perturbations(self._perturbations(shard), perturbations)
        for name, arrays in (examples or {}).items():
            write_examples(self._npz(name), arrays)
        write_records(self._records(shard), records, None if examples is None else list(examples))

    def has_perturbations(self, shard: str) -> bool:
        """Whether each evasion of a finished shard can be made again."""
        if not (self.shard_records(shard)["evaded_at"].to_numpy() > 0).any():
            return True
        try:
            return bool(read_perturbations(self._perturbations(shard)))
        except (OSError, Damaged):
            return False

    def perturbations(self, shard: str, row: str) -> tuple[np.ndarray, np.ndarray]:
        """The samples that a shard evaded on this row, and what it added to each."""
        path = self._perturbations(shard)
        stored = read_perturbations(path) if path.exists() else {}
        return stored.get(row, (np.empty(0), np.empty(0)))

    def shard_records(self, shard: str) -> pa.Table:
        return read_records(self._records(shard))[0]

    def records(self, manifest: Manifest) -> pd.DataFrame:
        """The records of the manifest's shards that have finished."""
        paths = filter(Path.exists, map(self._records, manifest.shards))
        tables = [RECORD.empty_table(), *(read_records(path)[0] for path in paths)]
        return upgraded_records(pa.concat_tables(tables).to_pandas(), manifest.format)

    def examples(
        self, row: str, threat: str, attack: str, eps: float, indices: list[int]
    ) -> dict[int, np.ndarray]:
        """The inputs that one cell's attack returned for these samples, if they were kept."""
        return self._kept("", rf"{re.escape(file_name(row, threat, attack, eps))}_\d+", indices)

    def judged_examples(self, shard: str, name: str) -> tuple[pd.DataFrame, np.ndarray] | None:
        """A shard's records and its saved inputs of that name, if both are here and whole."""
        path = self._npz(name)
        if not path.exists():
            return None
        with suppress(OSError, Damaged):  # `is_done` has it computed again
            stored, names = read_records(self._records(shard))
            if name in (names or ()):
                return stored.to_pandas(), read_examples(path, "x")
        return None

    def originals(self, indices: list[int]) -> dict[int, np.ndarray]:
        """The clean inputs of these samples, if they were kept."""
        return self._kept("originals", r"\d+-\d+", indices)

    def _kept(self, folder: str, stems: str, indices: list[int]) -> dict[int, np.ndarray]:
        found: dict[int, np.ndarray] = {}
        for path in (self.path / "adversarial" / folder).glob("*.npz"):
            if re.fullmatch(stems, path.stem):
                index = read_examples(path, "index")
                if (wanted := np.isin(index, indices)).any():
                    x = read_examples(path, "x")[wanted]
                    found |= dict(zip(index[wanted].tolist(), x, strict=True))
        return found

    def _records(self, shard: str) -> Path:
        return self.path / "records" / f"{shard}.parquet"

    def _perturbations(self, shard: str) -> Path:
        return self.path / "perturbations" / f"{shard}.npz"

    def _npz(self, name: str) -> Path:
        return self.path / "adversarial" / f"{name}.npz"


def locked(folder: Path) -> AbstractContextManager[Any]:
    """Makes the folder, and keeps other runs out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise BenchError(
            f"Another run is writing to {folder}. Wait for it, or give another --out."
        ) from None


def default_paths(task: str) -> Iterator[Path]:
    return (Path("runs") / (task if number == 1 else f"{task}-{number}") for number in count(1))


def default_folder(task: str, manifest: Manifest, recheck: Recheck) -> RunFolder:
    """The first of runs/TASK, runs/TASK-2, … that is new or holds this run."""
    folders = map(RunFolder, default_paths(task))
    return next(folder for folder in folders if not folder.conflict(manifest, recheck))
