"""`--export`: a trial of each row's file before the attacks, and the check and writing after."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor
from torch.export import ExportedProgram

from ..cache.atomic_files import write_atomically
from ..errors import BenchError, NotApplicable, first_few
from ..evidence.manifest import NO_DEFENSE, RowInfo
from ..report.finished_run import Run
from ..runtime.progress import say, warn
from ..storage.run_folder import RunFolder
from ..storage.system_files import exported_systems, system_stems
from ..system.export import agreement, onnx_file, pt2_file
from ..system.export.agreement import Agreement, Batch
from ..system.export.metadata import metadata_of
from ..system.export.tracing import failing_as, trace
from ..system.system import System
from ..threat.output import Output
from .job import Job

_FORMATS = {".onnx": onnx_file, ".pt2": pt2_file}
_FOLDER = "systems"


@dataclass(frozen=True)
class Draft:
    """A row's file that has passed on the clean samples, and still lacks its metadata."""

    system: System
    path: Path
    """A temporary one with the final name. All rows' weights might not fit in memory twice."""
    clean: Agreement


def draft_files(job: Job, formats: Sequence[str], scratch: Path) -> list[Draft]:
    """A row that cannot be exported is an error, unless only `--defense all` brought it in."""
    say(f"Trying the export to {' and '.join(formats)}")
    rows, drafts = job.systems.rows, []
    for system, stem in zip(rows, system_stems([row.info for row in rows]), strict=True):
        try:
            program = trace(system, job.factory.dataset.test[:2].inputs())
        except NotApplicable as reason:
            _refuse(system, job, f"exported: {reason}", "run without --export")
            continue
        for name in formats:
            try:
                drafts.append(_draft(system, program, scratch / f"{stem}.{name}", job))
            except NotApplicable as reason:
                _refuse(system, job, f"exported to {name}: {reason}", "try --export's other format")
    return drafts


def _refuse(system: System, job: Job, refusal: str, advice: str) -> None:
    sentence = f"{system.name} cannot be {refusal.rstrip('.')}."
    optional = {spec.name for spec in job.plugins.defenses if not spec.required}
    if system.info.defense == NO_DEFENSE:
        raise BenchError(f"{sentence} Change the model, or {advice}.")
    if system.info.defense_name not in optional:
        raise BenchError(f"{sentence} Leave out that defence, or {advice}.")
    warn(sentence)


def _draft(system: System, program: ExportedProgram, path: Path, job: Job) -> Draft:
    with failing_as("torch cannot convert it"):
        content = _FORMATS[path.suffix].serialise(program)
    file, test, device = _loaded(path, content), job.factory.dataset.test, job.factory.device
    # A batch of one is where a traced graph is likeliest to go wrong.
    parts = chain([test[:1]], test[1:].batches(system.batch_size))
    batches = ((part.inputs().to(device), part.y) for part in parts if len(part))
    clean = agreement.on_clean_samples(file, system, batches, job.threat.criterion)
    path.write_bytes(content)
    return Draft(system, path, clean)


def _loaded(path: Path, content: bytes) -> Callable[[Tensor], Output]:
    with failing_as("its runtime cannot load the file"):
        return _FORMATS[path.suffix].load(content)


def refuse_taken_names(drafts: Sequence[Draft], folder: Path, rows: Sequence[RowInfo]) -> None:
    if not drafts:
        return
    systems, own = folder / _FOLDER, exported_systems(folder, rows)
    targets = [systems / draft.path.name for draft in drafts]
    taken = [path for path in targets if path.exists() and path not in own]
    if systems.exists() and not systems.is_dir():
        taken = [systems]
    if taken:
        raise BenchError(f"--export would replace {taken[0]}. Move it, or give another --out.")


def write_files(drafts: Sequence[Draft], job: Job, run: Run, folder: RunFolder) -> None:
    """Writes each file that also gives the judge's outcomes on its row's evasions."""
    earlier, failures = exported_systems(folder.path, run.manifest.rows), []
    targets = [folder.path / _FOLDER / draft.path.name for draft in drafts]
    for draft, target in zip(drafts, targets, strict=True):
        try:
            write_atomically(target, _finished(draft, job, run, folder))
        except NotApplicable as reason:
            target.unlink(missing_ok=True)  # an earlier one, which these evasions refute
            failures.append(f"{target} is not written: {reason}.")
    if older := [path.name for path in earlier if path not in targets]:
        warn(
            f"{folder.path / _FOLDER} holds {first_few(older, 3)} from an earlier command, with "
            "the figures that were known then. --export renews a row's file."
        )
    if failures:
        raise BenchError(
            f"{' '.join(failures)} The tables are in {folder.path}, and the same command with the "
            "other format of --export needs no new attacks."
        )
    if drafts:
        say(f"The exported systems are in {folder.path / _FOLDER}.")


def _finished(draft: Draft, job: Job, run: Run, folder: RunFolder) -> bytes:
    system, content, file_format = (
        draft.system,
        draft.path.read_bytes(),
        _FORMATS[draft.path.suffix],
    )
    file, batches = _loaded(draft.path, content), _evasions(system, job, run, folder)
    evasions = agreement.on_evasions(file, system, batches, job.threat.criterion)
    if ties := draft.clean.ties + evasions.ties:
        warn(
            f"{draft.path.name}: {ties} of {draft.clean.inputs + evasions.inputs} checked inputs "
            "lie within rounding of the decision boundary, and have another outcome in the file."
        )
    metadata = metadata_of(run, system.info, file_format.runtime(), draft.clean, evasions)
    return file_format.with_metadata(content, metadata)


def _evasions(system: System, job: Job, run: Run, folder: RunFolder) -> Iterator[Batch]:
    """Those of every attack and radius, whichever row was attacked."""
    test = job.factory.dataset.test
    places = {index: place for place, index in enumerate(test.index.tolist())}
    for shard in run.manifest.shards:
        index, perturbations = folder.perturbations(shard, system.name)
        for start in range(0, len(index), system.batch_size):
            part = slice(start, start + system.batch_size)
            samples = test[torch.tensor([places[one] for one in index[part].tolist()])]
            x = samples.inputs() + torch.from_numpy(perturbations[part])
            yield x.to(job.factory.device), samples.y
