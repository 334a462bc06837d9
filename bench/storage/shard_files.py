"""A shard's records as Parquet and its examples as `.npz`, each read with its checksums."""

import json
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..cache.atomic_files import write_atomically
from ..cache.dependencies import Sources
from ..errors import BenchError, describe
from ..evidence.records import RECORD

Perturbations = dict[str, tuple[np.ndarray, np.ndarray]]
"""By row: the indices [N] of the samples that were evaded, and what was added to each [N, ...]."""


class Damaged(BenchError):
    """A file of a run does not hold what was written to it."""


def with_sources(records: pa.Table, sources: Sources) -> pa.Table:
    """The records carry their shard's sources from its worker into their file."""
    return records.replace_schema_metadata({"sources": json.dumps(sources)})


def sources_of(records: pa.Table) -> Sources:
    return dict(json.loads((records.schema.metadata or {}).get(b"sources", b"{}")))


def write_records(path: Path, records: pa.Table, examples: list[str] | None) -> None:
    # The checksums cover the pages. The count stands guard over the footer, which has none.
    about = {"examples": json.dumps(examples), "rows": str(len(records))}
    about["sources"] = json.dumps(sources_of(records))
    content = BytesIO()
    pq.write_table(records.replace_schema_metadata(about), content, write_page_checksum=True)
    write_atomically(path, content.getvalue())


def read_records(path: Path) -> tuple[pa.Table, list[str] | None]:
    """The records, and the names of their examples if those were kept."""
    content = pa.BufferReader(path.read_bytes())
    try:
        stored = pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
        stored.validate(full=True)
        about = stored.schema.metadata or {}
        if int(about.get(b"rows", len(stored))) != len(stored):
            raise ValueError("lines are missing")
        if not {*stored.column_names} <= {*RECORD.names}:
            raise ValueError("it has an unknown column")
        # A column that came after the file's format is empty.
        columns = [
            stored[field.name]
            if field.name in stored.column_names
            else pa.nulls(len(stored), field.type)
            for field in RECORD
        ]
        records = with_sources(pa.table(columns, schema=RECORD), sources_of(stored))
        return records, json.loads(about.get(b"examples", b"null"))
    except (OSError, ValueError, pa.ArrowException) as error:
        raise Damaged(
            f"{path} is damaged ({describe(error)}). Run the same command again."
        ) from error


def write_examples(path: Path, arrays: dict[str, np.ndarray]) -> None:
    archive = BytesIO()
    np.savez(archive, **arrays)  # type: ignore[arg-type]
    write_atomically(path, archive.getvalue())


def write_perturbations(path: Path, perturbations: Perturbations) -> None:
    arrays = {"rows": np.array(list(perturbations))}
    for place, (index, added) in enumerate(perturbations.values()):
        arrays |= {f"index_{place}": index, f"added_{place}": added}
    write_examples(path, arrays)


def read_perturbations(path: Path) -> Perturbations:
    return {
        row: (read_examples(path, f"index_{place}"), read_examples(path, f"added_{place}"))
        for place, row in enumerate(read_examples(path, "rows").tolist())
    }


def read_examples(path: Path, name: str) -> np.ndarray:
    """One array of an `.npz`, such as `x` or `index`."""
    with path.open("rb") as file:
        try:
            content = ZipFile(file).read(f"{name}.npy")  # to its end, where the checksum is tested
            return np.lib.format.read_array(BytesIO(content), allow_pickle=False)
        except Exception as error:  # zipfile has half a dozen for a broken header
            raise Damaged(
                f"{path} is damaged ({describe(error)}). Run again with --keep-adversarial."
            ) from error
