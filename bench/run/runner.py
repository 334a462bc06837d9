"""The main job: from data and models to a folder of records and tables."""

from pathlib import Path
from typing import Any

from ..data.dataset import Dataset
from ..plugin.registry import Registry
from ..report.files import write_tables
from ..report.result import Result
from ..storage.run_folder import RunFolder, default_folder
from ..system.progress import quietly
from .description import describe_run
from .execution import execute
from .job import prepare
from .plan import planned
from .progress import warn
from .settings import Settings
from .unused import unused_settings


def run(
    settings: Settings,
    registry: Registry,
    dataset: Dataset,
    model: Any = None,
    surrogate: Any = None,
    scratch: Path | None = None,
) -> Result:
    """`scratch` is a folder to work in that nobody will read."""
    with quietly(settings.quiet):
        job = prepare(settings, registry, dataset, model, surrogate)
    shards, skipped = planned(
        job.workshop.dataset, job.lineup, job.attacks, job.certifiers, job.threat
    )
    for sentence in unused_settings(settings, job):
        warn(sentence)
    manifest = describe_run(settings, job, shards, skipped)

    out = scratch or settings.out
    folder = RunFolder(out) if out else default_folder(manifest.protocol["task"], manifest)
    with folder.claimed(manifest, settings.overwrite), quietly(settings.quiet):
        execute(shards, folder, manifest, settings, job)
        result = Result.load(folder.path)
        if not scratch:
            write_tables(result)
    return result
