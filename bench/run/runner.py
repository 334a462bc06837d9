"""Carries out a run: from data and models to a folder of records and tables."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..data.dataset import Dataset
from ..evidence.manifest import Manifest
from ..plugin.registry import Registry
from ..report.result import Result
from ..report.table_files import write_tables
from ..runtime.cores import threads_for
from ..runtime.progress import quietly, warn
from ..storage.run_folder import Discard, Recheck, RunFolder, default_folder, default_paths
from ..storage.seeds_folder import SeedsFolder
from .core_sharing import all_light
from .datasets import task_name
from .exporting import draft_files, refuse_taken_names, write_files
from .job import Job, prepare
from .manifest_builder import build_manifest
from .plan import plan_shards
from .queries.log_place import LogPlace, Stale
from .queries.rations import query_counts, with_rations
from .resume_checks import changed_examples, with_answers
from .settings.settings import Settings
from .shard_dispatch import run_shards, shard_runner_for
from .unused_settings import unused_settings


def run(
    settings: Settings,
    registry: Registry,
    dataset: Dataset,
    model: Any = None,
    surrogate: Any = None,
    scratch: Path | None = None,
    replace_another: bool = False,
    place: Callable[[Manifest, Recheck], RunFolder] | None = None,
) -> Result:
    """Prepares the job and runs it."""
    arguments = registry, dataset, model, surrogate
    with closing(
        _place_for_answers(settings, registry, scratch, replace_another, place)
    ) as answers:
        with quietly(settings.quiet):
            job = prepare(settings, *arguments, answers)
        for sentence in unused_settings(settings, job):
            warn(sentence)
        try:
            return run_job(settings, job, scratch, replace_another, place, answers)
        except Stale:  # the log's queries were spent on another run, so this one starts afresh
            paths = default_paths(task_name(settings, registry))
            out = settings.out or next(path for path in paths if not path.exists())
            settings = settings.model_copy(update={"overwrite": True, "out": out})
        finally:
            for meter in filter(None, (row.meter for row in job.systems.rows)):
                meter.release()
    return run(settings, *arguments, scratch, replace_another, place)


def _place_for_answers(
    settings: Settings, registry: Registry, scratch: Path | None, replace_another: bool, place: Any
) -> LogPlace:
    out, task = settings.out, task_name(settings, registry)
    if scratch:
        return LogPlace()
    if place:
        if not out:
            return LogPlace(refusal="With several seeds, it needs a folder. Give --out DIR.")
        out = SeedsFolder(out).of(settings.only_seed).path
    return LogPlace(out, task, settings.overwrite, replace_another)


def run_job(
    settings: Settings,
    job: Job,
    scratch: Path | None = None,
    replace_another: bool = False,
    place: Callable[[Manifest, Recheck], RunFolder] | None = None,
    answers: LogPlace | None = None,
) -> Result:
    """`scratch` is a folder to work in that nobody will read.

    With `replace_another`, a run in the folder that this one cannot continue is discarded.
    `place` chooses the folder, for a run that is one of several.
    """
    shards, skipped = plan_shards(job)
    shards = with_rations(job, shards)
    manifest = build_manifest(settings, job, shards, skipped)
    manifest = manifest.model_copy(update={"hardening": job.hardening})
    runner = shard_runner_for(settings, job, stored=not scratch)
    light = all_light(runner)
    log = answers.log if answers else None
    if log:  # which has checked already that the model is the same
        manifest.fingerprints["log of answers"] = log.fact("id")
    elif not scratch:
        with threads_for(light):
            manifest = with_answers(manifest, job)

    def recheck(folder: RunFolder) -> str:
        with threads_for(light):
            return "" if log else changed_examples(job, shards, folder)

    out, task = scratch or settings.out or (answers and answers.folder), manifest.protocol["task"]
    discard: Discard = "another run" if replace_another else "nothing"
    if settings.overwrite:
        discard = "any run"
    with quietly(settings.quiet), ExitStack() as stack:
        drafts = []
        if settings.export:  # first, so that a refusal leaves the folder as it was
            temporary = Path(stack.enter_context(TemporaryDirectory()))
            with threads_for(light):
                drafts = draft_files(job, settings.export, temporary)
        if place:
            folder = place(manifest, recheck)
        else:
            folder = RunFolder(out) if out else default_folder(task, manifest, recheck)
        refuse_taken_names(drafts, folder.path, manifest.rows)
        may_move_on = replace_another or not settings.out
        if answers and answers.resumed and may_move_on and folder.conflict(manifest, recheck):
            raise Stale
        stack.enter_context(folder.claimed(manifest, recheck, discard))
        try:
            run_shards(shards, runner, job.factory.dataset.test, folder, manifest, settings)
        finally:
            if counts := query_counts(job):
                folder.note_queries(counts)
        systems = {(row.info.model, row.info.defense): row.eval() for row in job.systems.rows}
        result = replace(Result.load(folder.path), _systems=systems)
        if log:
            log.set_fact("finished", not result.failed)
        if not scratch:
            write_tables(result)
            runner.move_to(job.factory.device)  # for workers, they went to the CPU
            with threads_for(light):
                write_files(drafts, job, result, folder)
    return result
